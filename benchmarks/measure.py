"""Times whole processes."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROBODATA = [sys.executable, "-m", "robodata_pipeline"]
BUILD = [*ROBODATA, "build"]
PACK = [*ROBODATA, "pack", "--src", "source", "--out", "out"]
CHECKOUT = Path(__file__).parents[1]
ROUNDS = 3

# Prints the peak memory of a command's largest process. Linux lets a child inherit the peak of
# the process that forks it, so a small one must stand in between.
_WATCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float  # of all its processes
    megabytes: float  # the peak of its largest process


@dataclass(frozen=True)
class Result:
    work: str
    figure: float
    detail: str
    unit: str = "x"

    def row(self) -> str:
        decimals = 0 if self.figure >= 100 else 1 if self.figure >= 10 else 2
        return f"| {self.work} | {self.figure:,.{decimals}f}{self.unit} | {self.detail} |"


class Unavailable(Exception):
    """A baseline needs an environment that was not given."""


def python_in(variable: str) -> str:
    if variable not in os.environ:
        raise Unavailable(f"set {variable} to the Python of an environment that has the baseline")
    return os.environ[variable]


def against(ours: float, theirs: float) -> str:
    return f"{ours:.3g} s against {theirs:.3g} s"


def against_with_cpu(ours: Cost, theirs: Cost) -> str:
    return f"{against(ours.wall, theirs.wall)}; CPU {against(ours.cpu, theirs.cpu)}"


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def run(command: list[object], cwd: Path) -> Cost:
    os.sync()  # so that no command pays for what an earlier one wrote
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    for variable in ("PYTHONDONTWRITEBYTECODE", "ROBODATA_CONFIG", "DAGSTER_HOME"):
        environment.pop(variable, None)
    watched = [sys.executable, "-c", _WATCHER, *map(str, command)]
    done = subprocess.run(watched, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    wall, cpu, peak = map(float, done.stdout.split())
    return Cost(wall, cpu, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def memory_together(command: list[object], cwd: Path) -> float:
    """The peak megabytes of all of a command's processes, with shared pages counted once."""
    import psutil

    peak = 0
    with psutil.Popen([*map(str, command)], cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # one has just ended
                every = [process, *process.children(recursive=True)]
                peak = max(peak, sum(one.memory_full_info().pss for one in every))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak / 1e6


def baseline(name: str, *arguments: object, python: str = sys.executable) -> list[object]:
    return [python, "-m", f"benchmarks.baselines.{name}", *arguments]


def best(*measures: Callable[[], Cost], rounds: int = ROUNDS) -> list[Cost]:
    """The quickest of several rounds of each. They take turns, to share the machine's moods."""
    costs = [[measure() for measure in measures] for _ in range(rounds)]
    return [min(column, key=lambda cost: cost.wall) for column in zip(*costs, strict=True)]


def afresh(command: list[object], cwd: Path, *outputs: str) -> Callable[[], Cost]:
    """Measures `command` after deleting its `outputs`."""

    def measure() -> Cost:
        for output in outputs:
            shutil.rmtree(cwd / output, ignore_errors=True)
        return run(command, cwd)

    return measure


def let_files_settle() -> None:
    """A file's hash is remembered only once it is two seconds old."""
    time.sleep(2.1)
