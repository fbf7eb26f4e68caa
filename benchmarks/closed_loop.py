"""Compares policies that learnt from spoilt demonstrations, before and after cleaning them."""

import json
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BUILD, CHECKOUT, ROBODATA, Result, python_in, run

SEEDS = range(5)  # each has its own recordings, spoiling and training
DATASETS = {
    "unspoilt": "demonstrations of which none is spoilt",
    "all": "all demonstrations, a third of them spoilt",
    "cleaned": "what trim_idle and the flags leave of those",
}


def cleaning(folder: Path) -> Iterator[Result]:
    simulator = python_in("ROBODATA_TEST_METAWORLD")
    rates: dict[str, list[float]] = {name: [] for name in DATASETS}
    recorded, removed = Counter[str](), Counter[str]()
    for seed in SEEDS:
        example = folder / f"seed-{seed}"
        shutil.copytree(
            CHECKOUT / "examples/closed_loop",
            example,
            ignore=shutil.ignore_patterns(".robodata", "demos", "out", "sim"),
        )
        with open(example / "datasets.yaml", "a") as file:
            file.write("  unspoilt: {path: unspoilt}\n")
        run([simulator, "record.py", "demos", "--seed", seed], example)
        run([simulator, "record.py", "unspoilt", "--seed", seed, "--spoilt", 0], example)
        run(BUILD, example)
        for row in json.loads(_printed([*ROBODATA, "episodes", "cleaned", "--json"], example)):
            recorded[row["tags"]["fault"]] += 1
            removed[row["tags"]["fault"]] += row["status"] != "train"
        for name in DATASETS:
            printed = _printed([simulator, "train.py", f"out/{name}", f"--seed={seed}"], example)
            successes, tries = map(int, re.findall(r"\d+", printed))
            rates[name].append(100 * successes / tries)
    for name, found in rates.items():
        each = ", ".join(f"{rate:.0f}" for rate in found)
        yield Result(f"Success from {DATASETS[name]}", sum(found) / len(found), each, "%")
    for fault, count in sorted(recorded.items()):
        detail = f"{removed[fault]} of {count}"
        yield Result(f"Left out, of the fault '{fault}'", 100 * removed[fault] / count, detail, "%")


def _printed(command: list[str], cwd: Path) -> str:
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout
