"""What a build through Slurm costs, beside local workers on the same two cores."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from benchmarks import inputs
from benchmarks.measure import BUILD, Result, Unavailable, afresh, against, best
from robodata_pipeline_tests.support.slurm import running_slurm

CLUSTER = "cluster: {slurm: {jobs: 1, cores: 2, memory: 4GB, interface: lo}}\n"


def against_local_workers(folder: Path) -> Iterator[Result]:
    if not shutil.which("sbatch"):
        raise Unavailable("install Slurm")
    projects = on_slurm, _ = folder / "slurm", folder / "local"
    for project in projects:
        project.mkdir()
        inputs.configure(project, 2, path="../source", image={"size": 224})
    with open(on_slurm / "datasets.yaml", "a") as file:
        file.write(CLUSTER)
    with pytest.MonkeyPatch.context() as patch, running_slurm(folder, patch):
        for episodes in (4, 200):
            steps = inputs.video_dataset(folder / "source", episodes, 100)
            builds = (afresh(BUILD, project, "out", ".robodata/cache") for project in projects)
            slurm, local = best(*builds, rounds=1)
            work = f"A build of {episodes * steps:,} frames through Slurm over a local one: time"
            yield Result(work, slurm.wall / local.wall, against(slurm.wall, local.wall))
