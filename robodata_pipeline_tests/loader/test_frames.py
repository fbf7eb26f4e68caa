"""`frames`, `goal` and `chunk` from both formats, against the takes that were recorded."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.loader import open_dataset, open_indexed
from robodata_pipeline_tests.loader.test_history import STORED, episode_and_step, one_by_one
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.published import chunk_of
from robodata_pipeline_tests.support.takes import read_picture, take, takes

both_formats = pytest.mark.parametrize("shards", [True, "video"], ids=["jpeg", "video"])


def goals(samples):
    return {sample["__key__"]: read_picture(sample["goal_images"][0])[0] for sample in samples}


@both_formats
def test_frames_and_goals_stop_at_an_episodes_ends_and_frames_at_a_pause(workspace, shards):
    recorded, kept = [take(0, 14), take(1, 14)], [1, 2, 3, 4, 5, 6, 9, 10, 11]
    write_v2(workspace.source, recorded, stills="JPEG")
    (workspace.folder / "gaps.py").write_text(
        "import numpy as np\n"
        f"def gaps(episode): return episode.replace(starts_sample=np.isin(range(14), {kept}))"
    )
    transforms = [{"python": {"function": "gaps.py:gaps"}}]
    folder = workspace.build(shards=shards, chunk=5, transforms=transforms).folder
    options = {"frames": [-3, 2, 1], "goal": "last", "chunk": 4, "normalized": False}
    samples = [*open_indexed(folder, **options), *open_dataset(folder, **options)]
    samples += one_by_one(open_dataset(folder, batch_size=5, **options))
    assert len(samples) == 3 * 2 * len(kept)
    for sample in samples:
        number, step = episode_and_step(sample)
        source, wanted = recorded[number], step + np.array(options["frames"])
        steps = wanted.clip(*((1, 6) if step < 9 else (9, 11)))
        assert sample["frames_is_pad"].tolist() == (steps != wanted).tolist()
        shown = [
            [*map(read_picture, images)] for images in [*sample["images"], sample["goal_images"]]
        ]
        assert shown == [[(mark, "top"), (mark, "wrist")] for mark in source.marks[[*steps, 11]]]
        assert sample["image_mask"].shape == (3, 2) and sample["goal_image_mask"].all()
        np.testing.assert_allclose(sample["state"], source.state[steps], atol=1e-4)
        expected = chunk_of(source.action, step, 4)
        np.testing.assert_allclose(sample["action_chunk"], expected, atol=1e-4)
        assert sample["action_is_pad"].tolist() == [step + ahead >= 14 for ahead in range(4)]
        assert not {"past_actions", "history_is_pad"} & sample.keys()


@both_formats
def test_future_goals_are_uniform_and_follow_from_the_seed_and_the_epoch(workspace, shards):
    recorded = [take(0, 5), take(1, 30)]
    write_v2(workspace.source, recorded, ["top"], stills="JPEG")
    folder = workspace.build(shards=shards).folder
    dataset, indexed = open_dataset(folder, goal="future"), open_indexed(folder, goal="future")
    first, second = goals(dataset), goals(dataset)
    assert first != second
    assert first != goals(open_dataset(folder, goal="future", seed=1, shuffle=False))
    assert first == goals(indexed) == goals(open_dataset(folder, goal="future", shuffle=False))

    dataset.set_epoch(1)
    before, resumed = goals(islice(dataset, 11)), open_dataset(folder, goal="future")
    resumed.load_state_dict(dataset.state_dict())
    assert before | goals(resumed) == second

    drawn = Counter()
    for epoch in range(200):
        indexed.set_epoch(epoch)
        drawn.update(enumerate(goals(one_by_one([indexed[:5]])).values()))
    later = {step: range(min(step + 1, 4), 5) for step in range(5)}
    assert set(drawn) == {(step, goal) for step in later for goal in later[step]}
    assert all(0.65 < count / 200 * len(later[step]) < 1.35 for (step, _), count in drawn.items())


def test_only_video_gives_longer_chunks_and_only_jpeg_undecoded_images(workspace):
    (recorded,) = takes(1)
    write_v2(workspace.source, [recorded], ["top"], stills="JPEG")
    jpeg = workspace.build("jpeg", chunk=3).folder
    video = workspace.build("video", chunk=3, shards="video").folder
    sample = open_indexed(video, chunk=40, normalized=False)[2]
    np.testing.assert_allclose(sample["action_chunk"], chunk_of(recorded.action, 2, 40), atol=1e-4)
    with pytest.raises(RobodataError, match=r"jpeg: .* chunks of 3 actions, not 4.*`chunk: 4`"):
        open_dataset(jpeg, chunk=4)

    batch = open_indexed(jpeg, decode=False, goal="last")[:]
    assert batch["goal_jpegs"] == [batch["jpegs"][-1]] * len(recorded)
    with pytest.raises(RobodataError, match=r"video: .*decode=False has no JPEGs"):
        open_dataset(video, decode=False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"frames": []}, "a list of offsets"),
        ({"frames": 16}, "a list of offsets"),
        ({"frames": [0.5]}, "a list of offsets"),
        ({"frames": [10**30]}, "a list of offsets"),
        ({"frames": range(10**9)}, "the limit"),
        ({"frames": [0], "history": 2}, "not both"),
        ({"goal": True}, "'last' or 'future'"),
        ({"chunk": 0}, "chunk is a count"),
        ({"chunk": 10**9}, "the limit"),
    ],
    ids=str,
)
@pytest.mark.parametrize("opener", [open_dataset, open_indexed])
def test_options_that_make_no_sense_are_refused(opener, options, expected):
    with pytest.raises(ValueError, match=expected):
        opener(STORED / "arm", **options)
