import shutil
import signal
import subprocess

import pytest

from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.slurm import running_slurm, slurm, slurm_jobs
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import ROBODATA, running, until

JOBS = {"jobs": 2, "cores": 1, "memory": "1GB", "queue": "cpu", "interface": "lo"}
PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
needs_slurm = pytest.mark.needs("Slurm")


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        running_slurm(tmp_path_factory.mktemp("slurm"), patch),
    ):
        yield


def configure(workspace, episodes=4, **jobs):
    if not workspace.source.exists():
        write_v2(workspace.source, [take(number, 60) for number in range(episodes)])
    workspace.config |= {"cluster": {"slurm": JOBS | jobs}, "cache": "my cache; 100%j"}
    workspace.configure(max_samples=100, image={"size": 160})
    return workspace.folder / workspace.config["cache"]


def everything_ends(cache):
    until(lambda: not slurm_jobs() and not [*cache.glob(".robodata-*")], 30)


@needs_slurm
def test_the_same_bytes_as_here_though_a_job_is_cancelled(daemons, workspace):
    cache = configure(workspace, episodes=60)
    with running([*ROBODATA, "build"], **PIPED) as build:
        until(lambda: len([*cache.glob("entries/*/*")]) > 70, pause=0.005)
        first, second = until(lambda: len(jobs := slurm_jobs("RUNNING")) == 2 and jobs)
        # With the other one held, the build can only end through the job that replaces this one.
        slurm("scancel", "--signal=STOP", "--full", second)
        slurm("scancel", "--signal=KILL", "--full", first)
        until(lambda: set(slurm_jobs("RUNNING")) - {first, second})
        slurm("scancel", "--signal=CONT", "--full", second)
        printed = build.communicate(timeout=120)[0]
    assert "Replacing 1 Slurm job" in printed and "arm: built" in printed
    assert "Traceback" not in printed
    everything_ends(cache)
    on_slurm = workspace.published().files()
    configure(workspace, queue="none")  # Slurm would refuse any job
    assert "up to date" in workspace.robodata("build")

    shutil.rmtree(cache)
    shutil.rmtree(workspace.folder / "out")
    del workspace.config["cluster"]
    workspace.save()
    workspace.robodata("build")
    assert workspace.published().files() == on_slurm


@needs_slurm
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_waiting_jobs_end_with_the_build(daemons, workspace, ending):
    cache = configure(workspace, sbatch="--hold")
    with running([*ROBODATA, "build"], **PIPED) as build:
        until(lambda: "are waiting (JobHeldUser)" in build.stdout.readline(), pause=0)
        (private,) = cache.glob(".robodata-*")
        assert len(slurm_jobs()) == 2 and private.stat().st_mode & 0o077 == 0
        build.send_signal(ending)
        everything_ends(cache)


@needs_slurm
def test_jobs_that_are_refused_or_cannot_start_stop_the_build_with_the_cause(daemons, workspace):
    cache = configure(workspace, queue="gpu")
    assert "Invalid partition name" in workspace.robodata("build", status=1)
    configure(workspace, interface="none0")
    assert "'none0' is not a valid network interface" in workspace.robodata("build", status=1)
    configure(workspace, sbatch="--export=ALL,PYTHONHOME=/nowhere")
    printed = workspace.robodata("build", status=1)
    assert "ended without finishing any work" in printed and "'encodings'" in printed
    everything_ends(cache)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"slurm": JOBS | {"memory": 32}}, "with its unit, like 32GB"),
        ({"slurm": JOBS | {"queue": "cpu\nreboot"}}, "it should be a name"),
        ({"slurm": {"jobs": 2, "memory": "1G"}}, "cores: this is required"),
        ({}, "or have `slurm`"),
        ("head", "like tcp://host:8786"),
    ],
)
def test_a_mistake_in_the_setting_is_named(workspace, cluster, message):
    workspace.config["cluster"] = cluster
    workspace.configure()
    assert message in workspace.robodata("status", status=1)
