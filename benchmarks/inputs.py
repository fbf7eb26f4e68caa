"""Generated datasets of realistic size and texture."""

import io
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from PIL import Image

from robodata_pipeline_tests.support import lerobot
from robodata_pipeline_tests.support.media import read_video, write_video
from robodata_pipeline_tests.support.takes import take

CLIP = "clip.mp4"
RECORDING = "recording"


def camera_frames(count: int, size: tuple[int, int], seed: int = 0) -> Iterator[np.ndarray]:
    """A scene with detail at every scale, seen by a swaying camera with sensor noise."""
    random = np.random.default_rng(seed)
    height, width = size[0] + 64, size[1] + 64
    scene = np.full((height, width, 3), 128.0)
    for cell in (128, 64, 32, 16, 8, 4):
        coarse = random.normal(0, 1, (height // cell + 2, width // cell + 2, 1))
        coarse = coarse + random.normal(0, 0.4, (*coarse.shape[:2], 3))
        layer = Image.fromarray(np.clip(128 + 40 * coarse, 0, 255).astype(np.uint8))
        scene += (np.asarray(layer.resize((width, height))) - 128.0) * (cell / 128) ** 0.5
    scene = np.clip(scene, 4, 250).astype(np.uint8)
    for index in range(count):
        top, left = (int(32 + 30 * np.sin(index / period)) for period in (23, 17))
        noise = random.integers(0, 5, (*size, 1), np.uint8)
        yield scene[top : top + size[0], left : left + size[1]] + noise


def jpeg_of(image: np.ndarray, quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def shard_builder(root: Path, samples: int, steps: int = 300, jpeg_bytes: int = 12_000) -> None:
    """Two 224 px JPEGs and 14 dimensions a sample. No two JPEGs are the same."""
    frames = list(camera_frames(50, (224, 224)))
    quality = min(range(30, 96), key=lambda q: abs(len(jpeg_of(frames[0], q)) - jpeg_bytes))
    jpegs = [jpeg_of(frame, quality) for frame in frames]

    def numbered(number: int) -> bytes:
        jpeg = jpegs[number % len(jpegs)]
        return jpeg[:2] + b"\xff\xfe\0\n" + number.to_bytes(8) + jpeg[2:]  # in a comment

    (root / "shards").mkdir(parents=True)
    rows = np.arange(samples)
    places = {"episode_index": rows // steps, "frame_index": rows % steps}
    state, action = np.random.default_rng(0).normal(size=(2, samples, 14)).astype(np.float32)
    arrays = {"state": lerobot.vectors(state), "action": lerobot.vectors(action)}
    table = pa.table(places | arrays | {"task_index": rows * 0})
    pq.write_table(table, root / "frames-part0.parquet")
    for index, first in enumerate(range(0, samples, 3000)):
        part = rows[first : first + 3000].tolist()
        images = {f"cam{c}": [numbered(2 * row + c) for row in part] for c in range(2)}
        table = pa.table({name: values[part] for name, values in places.items()} | images)
        pq.write_table(table, root / f"shards/shard-{index:05d}.parquet")
    unit = {"mean": [0.0] * 14, "std": [1.0] * 14}
    (root / "stats-part0.json").write_text(json.dumps({"observation.state": unit, "action": unit}))
    (root / "tasks-part0.json").write_text(json.dumps({"0": "put the can in the drawer"}))
    (root / "manifest-part0.json").write_text(json.dumps({"fps": 20}))


def tables(root: Path, episodes: int, steps: int, width: int) -> None:
    """LeRobot v2.1 without cameras."""
    recorded = (take(number, steps, width, width) for number in range(episodes))
    lerobot.write_v2(root, [next(recorded)], [])
    for one in recorded:
        lerobot.write_table(lerobot.table_path(root, one.number), lerobot.table_of(one))
    listed = ({"episode_index": number, "length": steps} for number in range(episodes))
    lerobot.write_lines(root / "meta/episodes.jsonl", listed)


def stamped_tables(root: Path, episodes: int, steps: int, width: int) -> None:
    """Writes what `tables` does, uncompressed and ten times as fast, with other random values.

    Each episode's values replace those in the bytes of one parquet file.
    """
    model, buffer = take(7**15, steps, width, width), io.BytesIO()
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(lerobot.table_of(model), buffer, **plain)
    stamps = model.state.tobytes(), model.action.tobytes(), model.number.to_bytes(8, "little")
    lerobot.write_v2(root, [take(0, steps, width, width)], [])
    random = np.random.default_rng(0)
    for number in range(episodes):
        state, action = random.standard_normal((2, steps, width), np.float32)
        values = state.tobytes(), action.tobytes(), number.to_bytes(8, "little")
        content, path = buffer.getvalue(), lerobot.table_path(root, number)
        for stamp, value in zip(stamps, values, strict=True):
            content = content.replace(stamp, value)
        if number % 1000 == 0:
            path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    listed = ({"episode_index": number, "length": steps} for number in range(episodes))
    lerobot.write_lines(root / "meta/episodes.jsonl", listed)
    lerobot.edit_json(root / "meta/info.json", lambda info: info.update(total_episodes=episodes))


def video_dataset(
    root: Path,
    episodes: int,
    steps: int,
    size: tuple[int, int] = (480, 640),
    cameras: tuple[str, ...] = ("top",),
) -> int:
    """LeRobot v2.1 with its default AV1 settings. Episodes that exist already are kept.

    One clip is encoded, and each episode gets it under another title, so that all are decoded.
    Returns its length.
    """
    clip = root.with_name(CLIP)
    if not clip.exists():
        write_video(
            clip, camera_frames(steps, size), "libsvtav1", options={"crf": "30", "preset": "8"}
        )
    steps = sum(1 for _ in read_video(clip))
    recorded = [take(number, steps, 6, 6) for number in range(episodes)]
    lerobot.write_v2(root, recorded, [])
    features = {lerobot.key(camera): {"dtype": "video", "shape": [*size, 3]} for camera in cameras}
    lerobot.edit_json(root / "meta/info.json", lambda info: info["features"].update(features))
    for number in range(episodes):
        for camera in cameras:
            if not (path := lerobot.video_path(root, number, camera)).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(clip, path)
                with open(path, "ab") as file:
                    title = f"{camera} {number}".encode()
                    file.write((8 + len(title)).to_bytes(4) + b"free" + title)
    return steps


def aloha(root: Path, episodes: int) -> None:
    """One 640x480 camera, not compressed. No two episodes have the same bytes."""
    clip = root.with_name(CLIP)
    images = np.array(list(read_video(clip) if clip.exists() else camera_frames(300, (480, 640))))
    root.mkdir()
    for number in range(episodes):
        recorded = take(number, len(images), 14, 14)
        with h5py.File(root / f"episode_{number}.hdf5", "w") as file:
            file["observations/qpos"], file["action"] = recorded.state, recorded.action
            file.create_dataset("observations/images/top", data=images, chunks=images[:1].shape)


def configure(
    folder: Path, workers: int | None = None, memory: int | None = None, **settings: object
) -> None:
    config = {
        "workers": workers,
        "pack_memory_mb": memory,
        "datasets": {"bench": {"path": "source", **settings}},
    }
    (folder / "datasets.yaml").write_text(yaml.safe_dump(config))
