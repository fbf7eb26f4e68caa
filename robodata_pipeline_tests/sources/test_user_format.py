import pickle
import textwrap

import numpy as np
import pytest

from robodata_pipeline.storage import fingerprints
from robodata_pipeline_tests.support.docs import write_example
from robodata_pipeline_tests.support.hdf5 import frames
from robodata_pipeline_tests.support.media import encode, write_video
from robodata_pipeline_tests.support.rlds import read_examples, tensor
from robodata_pipeline_tests.support.takes import TASKS, read_picture, take, takes
from robodata_pipeline_tests.support.workspace import truncate

READER = {"format": "My_Reader.py:read"}


def write_reader(workspace, body):
    head = "import io, pickle\nimport numpy as np\nfrom PIL import Image\ndef read(path):\n"
    counted = f"open({str(workspace.folder / 'calls')!r}, 'a').write(path.name + ' ')\n"
    content = head + textwrap.indent(counted + textwrap.dedent(body), "    ")
    (workspace.folder / "My_Reader.py").write_text(content)


def as_dict(one, **changes):
    images = {camera: frames(one, camera) for camera in ("top", "wrist")}
    given = {"state": one.state, "action": one.action, "instruction": TASKS[one.task]}
    return given | {"frames": images} | changes


def save(workspace, name, content):
    workspace.source.mkdir(exist_ok=True)
    (workspace.source / name).write_bytes(pickle.dumps(content))


@pytest.fixture
def pickles(workspace):
    for one in takes():
        save(workspace, f"take_{one.number}.pkl", as_dict(one))
    write_reader(workspace, "return pickle.loads(path.read_bytes())")
    return workspace


def test_the_manuals_example(workspace):
    (folder := workspace.folder / "recordings").mkdir()
    for one in takes():
        arrays = {"joints": one.state, "commands": one.action, "wrist_rgb": frames(one, "wrist")}
        np.savez(folder / f"take {one.number}.npz", task=TASKS[one.task], **arrays)
        write_video(folder / f"take {one.number}.mp4", list(frames(one)))
    write_example("extending.md", "A source", workspace.folder)
    workspace.robodata("build")
    published = workspace.published("rig")
    published.assert_holds(takes())
    assert published.manifest["fps"] == 10
    assert published.manifest["action_names"] == ["arm", "gripper"]
    assert "equal to the source" in workspace.robodata("verify", "rig", "--source")

    changed = takes()
    changed[2].marks = changed[2].marks + 100
    write_video(folder / "take 2.mp4", list(frames(changed[2])))
    assert workspace.status("rig")["state"] == "stale"
    assert "decoded 1," in workspace.robodata("build")
    workspace.published("rig").assert_holds(changed, cameras=["top"])


def test_only_what_changed_is_read_again(pickles, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLED_AFTER_NS", -1)
    calls = pickles.folder / "calls"
    pickles.build(**READER).assert_holds(takes())
    calls.write_text("")
    save(pickles, "take_4.pkl", as_dict(takes(5)[4]))
    pickles.build(**READER).assert_holds(takes(5))
    assert calls.read_text().split() == ["take_4.pkl"] * 2

    write_reader(pickles, "return pickle.loads(path.read_bytes()) | {'instruction': 'go'}")
    pickles.build(**READER).assert_holds(takes(5), tasks=["go"] * 3)


@pytest.mark.parametrize("labels", ["labels.txt", ".meta/labels.txt"])
def test_a_file_of_no_recording_counts_for_all(pickles, labels):
    (pickles.source / labels).parent.mkdir(exist_ok=True)
    said = f"{{'instruction': (path.parent / {labels!r}).read_text()}}"
    write_reader(pickles, f"return pickle.loads(path.read_bytes()) | {said}")
    for text in ("one", "two"):
        (pickles.source / labels).write_text(text)
        pickles.build(**READER, recordings="*.pkl").assert_holds(takes(), tasks=[text] * 3)


@pytest.mark.parametrize("workers", [1, 2])
def test_one_file_of_many_episodes_with_frames_that_run_once(workspace, workers):
    recorded = takes(30)
    save(workspace, "all.pkl", [as_dict(one, name=f"demo_{one.number}") for one in recorded])
    write_reader(
        workspace,
        """
        for given in pickle.loads(path.read_bytes()):
            top, wrist = given["frames"].values()
            yield given | {"frames": {"top": iter(top), "wrist": map(Image.fromarray, wrist)}}
        """,
    )
    workspace.config["workers"] = workers
    file = workspace.source / "all.pkl"
    workspace.build(path=file, **READER, exports=["tfrecord"]).assert_holds(recorded)
    workspace.export("tfrecord")
    examples = read_examples(workspace.folder / "out/arm/exports/tfrecord/episode_000029.tfrecord")
    assert [read_picture(tensor(one["rgb_cam0"]))[0] for one in examples] == [*recorded[29].marks]
    assert len((workspace.folder / "calls").read_text().split()) <= 10


def test_folders_of_images_with_hidden_attributes(workspace):
    for one in takes():
        (folder := workspace.source / f"run.{one.number}").mkdir(parents=True)
        np.savez(folder / "steps.npz", state=one.state, action=one.action)
        (folder / ".task").write_text("old")
        for step, image in enumerate(frames(one)):
            (folder / f"{step:03d}.png").write_bytes(encode(image, "PNG"))
    (workspace.source / ".DS_Store").write_text("")
    write_reader(
        workspace,
        """
        images, said = sorted(path.glob("*.png")), (path / ".task").read_text("utf-8")
        return {**np.load(path / "steps.npz"), "frames": {"top": images}, "instruction": said}
        """,
    )
    workspace.build(**READER)
    for one in takes():
        (workspace.source / f"run.{one.number}/.task").write_text(TASKS[one.task], "utf-8")
    workspace.build(**READER).assert_holds(takes(), cameras=["top"])


def test_a_folder_that_is_linked_into_several_recordings_counts_for_each(workspace):
    (common := workspace.folder / "common").mkdir()
    for one in takes(2):
        (folder := workspace.source / str(one.number)).mkdir(parents=True)
        (folder / "steps").write_bytes(pickle.dumps(as_dict(one)))
        (folder / "common").symlink_to(common)
        (folder / "circle").symlink_to(folder)
    said = "{'instruction': (path / 'common/task').read_text()}"
    write_reader(workspace, f"return pickle.loads((path / 'steps').read_bytes()) | {said}")
    for text in ("one", "two"):
        (common / "task").write_text(text)
        workspace.build(**READER).assert_holds(takes(2), tasks=[text] * 3)
    (workspace.source / "2").mkdir()
    assert "2 is empty" in workspace.refusal(**READER)


def test_values_as_numpy_and_h5py_give_them(workspace):
    given = {"fps": np.array(30), "name": np.array(b"demo"), "state_names": None}
    given["action_names"] = np.array([b"arm", b"gripper"])
    save(workspace, "0.pkl", as_dict(one := take(0), **given))
    said = "{'instruction': (b'go' for _ in range(12))}"
    write_reader(workspace, f"return pickle.loads(path.read_bytes()) | {said}")
    published = workspace.build(**READER, recordings="./*")
    published.assert_holds([one], tasks=["go"])
    assert published.episodes()[0]["source"] == "0/demo"
    assert (published.manifest["fps"], published.manifest["action_names"][1]) == (30, "gripper")


def test_exports_read_a_recording_in_its_own_order(workspace):
    save(workspace, "all.pkl", [as_dict(one, name=f"demo_{29 - one.number}") for one in takes(30)])
    write_reader(workspace, "return pickle.loads(path.read_bytes())")
    workspace.configure(**READER, exports=["tfrecord"])
    assert workspace.export("tfrecord").written == 30
    assert len((workspace.folder / "calls").read_text().split()) <= 5


def test_a_reader_that_breaks_off_says_what_is_lost(workspace):
    save(workspace, "all.pkl", as_dict(take(0)))
    write_reader(workspace, "yield pickle.loads(path.read_bytes())\nraise EOFError")
    assert "later episodes in it are lost too" in workspace.refusal(**READER)


def test_the_whole_folder_can_be_one_recording(pickles):
    write_reader(
        pickles, "return (pickle.loads(one.read_bytes()) for one in sorted(path.iterdir()))"
    )
    published = pickles.build(**READER, recordings=".", episodes={"exclude": 3})
    published.assert_holds(takes(3))
    assert published.episodes()[1]["source"] == "episode 1"


def test_the_next_state_can_stand_in_for_the_action(workspace):
    one = take(0)
    save(workspace, "0.pkl", {"state": one.state.tolist(), "frames": {"top": frames(one)}})
    write_reader(workspace, "return pickle.loads(path.read_bytes())")
    published = workspace.build(**READER, action="next_state", prompts=TASKS[0], fps=12.5)
    one.state, one.action = one.state[:-1], one.state[1:]
    published.assert_holds([one], cameras=["top"])
    assert published.manifest["fps"] == 12.5


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"action": None}, "gets no `action`"),
        ({"action": np.zeros((3, 2))}, "12 rows of 'state' but 3 of 'action'"),
        ({"state": ["a"] * 12}, "no array of numbers"),
        ({"state": np.full((12, 3), np.inf)}, "state is inf at step 0"),
        ({"state": np.zeros((12, 4))}, "4 state and 2 action dimensions"),
        ({"state_names": [*"abc"]}, "other names"),
        ({"state_names": ["a", "b"]}, "2 `state_names` from the reader for 3 values"),
        ({"instruction": ["go", None] * 6}, "gets None in `instruction`"),
        ({"instruction": np.nan}, "gets nan in `instruction`"),
        ({"fps": "fast"}, "no rate"),
        ({"columns": {"reward": [1, 2]}}, "'reward' has the shape [2] for 12 steps"),
        ({"columns": {"reward": [1, None] * 6}}, "all numbers or all texts"),
        ({"tags": {"who": ["Kim", "Li"]}}, "its tag 'who' is ['Kim', 'Li']"),
        ({"instruction": ["a", "b"]}, "2 rows of 'instruction'"),
        ({"frames": {"top": frames(take(1))}}, "no frames of wrist"),
        ({"frames": dict.fromkeys(["top", "wrist"], frames(take(1, 11)))}, "11 frames for 12"),
        ({"frames": dict.fromkeys(["top", "wrist"], frames(take(1)) / 255)}, "float64[48, 80, 3]"),
        ({"frames": dict.fromkeys(["top", "wrist"], "gone.mp4")}, "lacks gone.mp4"),
    ],
)
def test_an_odd_episode_is_bad(pickles, changes, said):
    save(pickles, "take_1.pkl", as_dict(takes()[1], **changes))
    refusal = pickles.refusal(**READER)
    assert "episode 1 (take_1)" in refusal
    assert said in refusal


def test_what_the_reader_raises_spoils_only_its_recording(pickles):
    truncate(pickles.source / "take_1.pkl", 100)
    save(pickles, "take_2.pkl", None)
    save(pickles, "take_3.pkl", as_dict(takes()[3], failed=True))
    published = pickles.build(**READER, max_bad_fraction=0.7)
    published.assert_holds(takes(1))
    assert "My_Reader.py, line 6: UnpicklingError" in published.skipped[1]
    assert "gives no episode" in published.skipped[2]
    assert published.manifest["failed_episodes"] == [3]


@pytest.mark.parametrize(
    ("body", "settings", "said"),
    [
        ("return {'actions': 1}", {}, "Did you mean 'action'?"),
        ("return {'columns': [1]}", {}, "`columns` as a dict"),
        ("return {'columns': {'state': [1]}}", {}, "'state', which is taken"),
        ("return 1, 2", {}, "Return a dict"),
        ("import no_such_library", {}, "Install it"),
        ("raise OSError(5, 'x')", {}, "Input/output error"),
        (
            "return pickle.loads(path.read_bytes()) | {'frames': {'top': '../a.mp4'}}",
            {},
            "unnoticed",
        ),
        ("pass", {"recordings": "*.bag"}, "nothing in"),
        ("pass", {"recordings": "../*"}, "inside the dataset's folder"),
        ("pass", {"recordings": "**.pkl"}, "whole folders"),
        ("return 3", {}, "Return a dict"),
        ("pass", {"state": ["joints"]}, "`select`"),
        ("pass", {"mask": "train"}, "does not apply"),
    ],
)
def test_faults_of_the_reader_or_the_machine_stop_the_build(pickles, body, settings, said):
    write_reader(pickles, body)
    assert said in pickles.refusal(**READER, max_bad_fraction=1, **settings)


def test_columns_and_tags_as_numpy_and_h5py_give_them(pickles):
    for recorded in takes():
        steps = np.arange(len(recorded))
        columns = {"reward": steps / 2 if recorded.number else steps, "task": [b"x"] * len(steps)}
        tags = {"who": np.array(b"Kim"), "try": np.int64(recorded.number), "score": np.nan}
        tags["success"] = "no" if recorded.number == 2 else None
        save(pickles, f"take_{recorded.number}.pkl", as_dict(recorded, columns=columns, tags=tags))
    published = pickles.build(**READER, columns=["reward"])
    published.assert_holds([takes()[number] for number in (0, 1, 3)])
    assert published.manifest["failed_episodes"] == [2]
    assert published.episodes()[1]["tags"] == {"who": "Kim", "try": 1}
    for sample in published.samples():
        assert sample["meta"]["reward"] == sample["frame"] / (2 if sample["episode"] else 1)
    assert pickles.build(**READER, state=["state", "reward"]).manifest["state_dim"] == 4


def test_only_a_column_that_the_entry_names_must_be_in_every_episode(pickles):
    save(pickles, "take_0.pkl", as_dict(takes()[0], columns={"reward": np.zeros(9)}))
    pickles.build(**READER).assert_holds(takes())
    assert "take_1.pkl gets no column 'reward'" in pickles.refusal(**READER, columns=["reward"])


def test_a_camera_may_have_the_name_of_another_key(workspace):
    images = dict.fromkeys(["action", "instruction"], frames(take(0)))
    save(workspace, "0.pkl", as_dict(take(0), frames=images))
    write_reader(workspace, "return pickle.loads(path.read_bytes())")
    published = workspace.build(**READER)
    assert published.manifest["cameras"] == ["action", "instruction"]
    published.assert_holds([take(0)], cameras=["top", "top"])
