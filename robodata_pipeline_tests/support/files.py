"""Writes takes as plain files, in the ways that people save them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata_pipeline_tests.support.media import encode, write_video
from robodata_pipeline_tests.support.takes import TASKS, picture


def frames(take, camera="top"):
    return np.array([picture(mark, camera) for mark in take.marks])


def put(path, content):
    """Writes bytes, a text, or else JSON, with any folders above."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes | str):
        content = json.dumps(content, default=np.ndarray.tolist, ensure_ascii=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def save(path, array=None, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays) if arrays else np.save(path, array)


def video(path, images):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, images)


def csv_text(take):
    names = [f"joint_{at}" for at in range(take.state.shape[1])]
    names += [f"action_{at}" for at in range(take.action.shape[1])]
    rows = np.hstack([take.state, take.action]).tolist()
    return "".join(",".join(map(str, row)) + "\n" for row in [names, *rows])


# Each of these writes the camera "top" and the take's instruction.


def npz_beside_video(root, takes):
    for take in takes:
        stem = f"episode_{take.number:04d}"
        save(root / f"{stem}.npz", state=take.state, action=take.action)
        video(root / f"{stem}.mp4", frames(take))
        put(root / f"{stem}.json", {"instruction": TASKS[take.task], "fps": 20, "operator": "A"})


def npz_with_all(root, takes):
    for take in takes:
        path = root / f"day{take.number % 2}" / f"demo_{take.number}_take{'abcd'[take.number % 4]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = frames(take).transpose(0, 3, 1, 2) / np.float32(255)
        arrays = {"qpos": np.asfortranarray(take.state), "actions": take.action.astype(">f8")}
        np.savez_compressed(path, **arrays, rgb=pixels, task=TASKS[take.task], K=np.eye(3))


def folders(root, takes):
    for take in takes:
        folder = root / "lab/pick" / f"ep{take.number}"
        save(folder / "states.npy", take.state)
        save(folder / "actions.npy", take.action)
        described = {"joint_names": ["a", "b", "c"], "action": {"low": [-9, -9], "high": [9, 9]}}
        put(folder / "meta.json", {"task": TASKS[take.task], **described})
        for step, image in enumerate(frames(take), 1):
            put(folder / f"cam_front/{step}.jpg", encode(image))


def numbered_folders(root, takes):
    for take in takes:
        folder = root / f"{take.number:03d}"
        save(folder / "obs/state.npy", take.state)
        save(folder / "obs/cam0.npy", frames(take))
        np.savetxt(folder / "actions.csv", take.action, delimiter=",")
        put(folder / "instruction.txt", TASKS[take.task] + "\n")


def a_folder_for_each_part(root, takes):
    for take in takes:
        save(root / f"states/{take.number}.npy", take.state)
        save(root / f"actions/{take.number}.npy", take.action)
        video(root / f"videos/top/{take.number}.mp4", frames(take))
        put(root / f"annotations/{take.number}.json", {"prompt": TASKS[take.task]})


def suffixed(root, takes):
    for take in takes:
        save(root / f"traj{take.number}_state.npy", take.state)
        save(root / f"traj{take.number}_action.npy", take.action)
        put(root / f"traj{take.number}_info.json", {"language": {"instruction": TASKS[take.task]}})
        for step, image in enumerate(frames(take)):
            put(root / f"traj{take.number}/{step:04d}_cam0.png", encode(image, "PNG"))


def csv_tables(root, takes):
    for take in takes:
        put(root / f"run_{take.number}.csv", csv_text(take))
        video(root / f"run_{take.number}_top.mp4", frames(take))
        put(root / f"run_{take.number}.json", {"task": TASKS[take.task]})


def parquet_in_folders(root, takes):
    for take in takes:
        folder = root / f"episode_{take.number}"
        video(folder / "top.mp4", frames(take))
        columns = {"observation.state": list(take.state), "task": [TASKS[take.task]] * len(take)}
        columns |= {f"action_{at}": values for at, values in enumerate(take.action.T)}
        pq.write_table(pa.table(columns), folder / "data.parquet")


def json_of_lists(root, takes):
    for take in takes:
        content = {"obs": {"state": take.state}, "action": take.action, "task": TASKS[take.task]}
        put(root / f"ep{take.number}.json", content)
        video(root / f"ep{take.number}.mp4", frames(take))


def _steps(take):
    for state, action in zip(take.state.tolist(), take.action.tolist(), strict=True):
        parts = {"move": action[:-1], "grip": action[-1]}
        yield {"obs": {"joints": state}, "action": parts, "instruction": TASKS[take.task]}


def json_of_steps(root, takes):
    for take in takes:
        put(root / f"ep{take.number}/data.json", {"robot": "arm", "steps": list(_steps(take))})
        video(root / f"ep{take.number}/top.mp4", frames(take))


def json_lines(root, takes):
    for take in takes:
        put(root / f"{take.number}.jsonl", "\n".join(map(json.dumps, _steps(take))))
        video(root / f"{take.number}.mp4", frames(take))


def end_to_end(root, takes):
    save(
        root / "pusht.npz",
        states=np.concatenate([take.state for take in takes]),
        actions=np.concatenate([take.action for take in takes]),
        images=np.concatenate([frames(take) for take in takes]),
        task=np.array([TASKS[take.task] for take in takes for _ in take.marks]),
        episode_ends=np.cumsum([len(take) for take in takes]),
    )


def one_csv(root, takes):
    lines = ["episode,task," + csv_text(takes[0]).splitlines()[0]]
    for take in takes:
        rows = csv_text(take).splitlines()[1:]
        lines += [f"take {take.number},{TASKS[take.task]},{row}" for row in rows]
    put(root / "log.csv", "\n".join(lines))
    video(root / "top.mp4", np.concatenate([frames(take) for take in takes]))


LAYOUTS = [
    npz_beside_video,
    npz_with_all,
    folders,
    numbered_folders,
    a_folder_for_each_part,
    suffixed,
    csv_tables,
    parquet_in_folders,
    json_of_lists,
    json_of_steps,
    json_lines,
    end_to_end,
    one_csv,
]
