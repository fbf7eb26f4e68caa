"""What composing relative poses costs, beside the same dimensions subtracted."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import BUILD, ROBODATA, Result, afresh, against, best, run
from benchmarks.mixing import quickest_readings
from robodata_pipeline_tests.support import lerobot
from robodata_pipeline_tests.support.takes import take

POSES = [{"position": [0, 1, 2], "rotation": [3, 4, 5], "form": "axis_angle"}]
FORMS = {
    "poses": {"kind": "relative", "poses": POSES},
    "subtracted": {"kind": "relative", "dimensions": [0, 1, 2, 3, 4, 5]},
}


def against_subtracting(episodes: int, folder: Path) -> Iterator[Result]:
    steps = inputs.video_dataset(folder / "source", episodes, 200, size=(224, 224))
    for wide in (take(number, steps, 6, 6) for number in range(episodes)):
        angles = replace(wide, state=wide.state / 10, action=wide.action / 10)  # within a turn
        path = lerobot.table_path(folder / "source", wide.number)
        lerobot.write_table(path, lerobot.table_of(angles))
    work = f"Relative poses over subtracting, {episodes * steps:,} samples"
    stats = [*ROBODATA, "stats", "source", "--action-form", "relative"]
    commands = [*stats, "--poses", json.dumps(POSES)], [*stats, "--dimensions", "0,1,2,3,4,5"]
    poses, plain = best(*(partial(run, command, folder) for command in commands))
    yield Result(
        f"{work}: time of `stats`", poses.wall / plain.wall, against(poses.wall, plain.wall)
    )

    projects = [folder / name for name in FORMS]
    for label, shards in (("JPEG", True), ("video", "video")):
        for project, form in zip(projects, FORMS.values(), strict=True):
            project.mkdir(exist_ok=True)
            inputs.configure(project, path="../source", shards=shards, action_form=form)
        builds = (afresh(BUILD, project, "out", ".robodata/cache") for project in projects)
        poses, plain = best(*builds, rounds=1)
        detail = against(poses.wall, plain.wall)
        yield Result(f"{work}: time of a build, {label}", poses.wall / plain.wall, detail)
        readings = quickest_readings([project / "out/bench" for project in projects])
        ours, other = (reading.rate for reading in readings)
        detail = f"{ours:,.0f} samples a second against {other:,.0f}"
        yield Result(f"{work}: speed of batches, {label}", 100 * ours / other, detail, "%")
