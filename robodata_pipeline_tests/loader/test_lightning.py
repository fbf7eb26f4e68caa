"""Lightning never calls `set_epoch`, and `limit_train_batches` stops its passes early."""

from itertools import chain, combinations, islice

import pytest

from robodata_pipeline.loader import open_dataset
from robodata_pipeline_tests.loader.test_epochs import build, keys
from robodata_pipeline_tests.loader.test_pytorch import on_two_ranks

pytestmark = [
    pytest.mark.needs("Lightning"),
    pytest.mark.filterwarnings("ignore:::lightning", "ignore::UserWarning:torchdata"),
]


@pytest.fixture
def folder(workspace):
    return build(workspace).folder


def assert_differ(passes):
    assert [len(set(seen)) for seen in passes] == [24] * 3
    for earlier, later in combinations(passes, 2):
        assert len({*earlier} & {*later}) < 12


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_three_short_passes_see_different_samples(folder, options):
    from torch.utils.data import DataLoader

    from robodata_pipeline_tests.loader.under_lightning import fit

    assert_differ(fit(lambda _: DataLoader(open_dataset(folder), batch_size=8, **options))[1])


def test_two_ranks_stay_disjoint_although_one_looked_at_a_batch(folder):
    for passes in zip(*on_two_ranks("under_lightning.py", folder), strict=True):
        assert_differ(passes[0])
        assert_differ(passes[1])
        assert {*chain(*passes[0])}.isdisjoint(chain(*passes[1]))


def test_a_dataset_that_is_opened_anew_for_each_pass_goes_on(folder):
    from torch.utils.data import DataLoader

    from robodata_pipeline_tests.loader.under_lightning import fit

    def make_loader(module):
        return DataLoader(open_dataset(folder), batch_size=8)

    assert_differ(fit(make_loader, reload_dataloaders_every_n_epochs=1)[1])


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}],
    ids=str,
)
def test_a_run_resumes_from_a_checkpoint_as_if_unbroken(folder, options):
    from torch.utils.data import DataLoader

    from robodata_pipeline_tests.loader.under_lightning import fit

    trainer, before = fit(lambda _: DataLoader(open_dataset(folder), batch_size=8), epochs=1)
    trainer.save_checkpoint("saved.ckpt")
    loader = DataLoader(open_dataset(folder), batch_size=8, **options)
    _, after = fit(lambda _: loader, resume="saved.ckpt")
    unbroken = open_dataset(folder)
    assert before + after == [keys(islice(unbroken, 24)) for _ in range(3)]
