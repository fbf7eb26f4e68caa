"""States that a release saved, with the samples that it went on to give. Never rewrite them."""

import json

import pytest

from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.format.test_stored import STORED
from robodata_pipeline_tests.loader.test_epochs import keys

pytestmark = pytest.mark.filterwarnings("ignore:this run began before")

SAVED = [*map(json.loads, (STORED / "loader-states.jsonl").read_text().splitlines())]


def opened(saved):
    return open_dataset(STORED / "format-1" / saved["dataset"], **saved["options"])


@pytest.mark.parametrize("saved", [saved for saved in SAVED if saved["workers"] is None])
def test_a_datasets_state_resumes_exactly_and_can_be_saved_again(saved):
    resumed, again = opened(saved), opened(saved)
    resumed.load_state_dict(saved["state"])
    first = next(iter(resumed))
    again.load_state_dict(resumed.state_dict())
    assert keys([first, *again]) == saved["rest"]
    assert keys(again) == saved["next"]


def test_ranks_that_resume_without_fixed_shares_are_warned():
    with pytest.warns(UserWarning, match="ranks overlap unless"):
        opened(SAVED[1]).load_state_dict(SAVED[1]["state"])


@pytest.mark.needs("PyTorch")
@pytest.mark.filterwarnings("ignore::UserWarning:torchdata")
@pytest.mark.parametrize("saved", [saved for saved in SAVED if saved["workers"] is not None])
def test_a_stateful_loaders_state_resumes_exactly(saved):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(opened(saved), batch_size=None, num_workers=saved["workers"])
    loader.load_state_dict(saved["state"])
    assert [keys(loader), keys(loader)] == [saved["rest"], saved["next"]]
