"""`robodata demo` writes a small synthetic dataset, adds its entry and builds it."""

from pathlib import Path

from robodata_pipeline.cli.build import build_datasets
from robodata_pipeline.cli.terminal import say, short
from robodata_pipeline.config.editing import append_entry, load_or_start
from robodata_pipeline.demo.recording import write_recording
from robodata_pipeline.storage.apart import check_apart

NAME, PATH = "demo", "data/demo"


def run_demo(config_file: Path) -> None:
    project = load_or_start(config_file)
    folder = config_file.parent / PATH
    if not folder.exists():
        check_apart({n: path for n, path in project.sources.items() if n != NAME}, folder)
        write_recording(folder)
        say(f"Wrote a synthetic LeRobot dataset to {short(folder)}")
    if NAME not in project.entries:
        append_entry(config_file, NAME, [f"path: {PATH}", "validation_fraction: 0.2"])
        say(f"Added '{NAME}' to {short(config_file)}")
    build_datasets(config_file, [NAME])
    say(
        "Next: `robodata dev` shows the run in Dagster, and `robodata add PATH` adds your own data."
    )
