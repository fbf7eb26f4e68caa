"""A build keeps so little of each episode that a million fit in 2 GB."""

import gc
import pickle
import sys
from types import FunctionType, ModuleType

from benchmarks.inputs import stamped_tables
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.storage import fingerprints
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes

MOST_BYTES_AN_EPISODE = 1_400
FEW, MANY = 130, 386


def bytes_held_by(root):
    """Adds up the sizes of all objects that one leads to, through closures too."""
    seen, waiting = {}, [root]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen and not isinstance(value, type | ModuleType):
            seen[id(value)] = value
            is_function = isinstance(value, FunctionType)
            waiting += (value.__closure__ or ()) if is_function else gc.get_referents(value)
            if isinstance(value, dict):  # `gc` passes over keys that are text
                waiting += value
    return sum(map(sys.getsizeof, seen.values()))


def test_a_first_build_and_a_repeated_one_keep_little_of_each_episode(workspace, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLED_AFTER_NS", 0)

    def bytes_kept(name):
        with open_build(load_project(workspace.config_file), name, Progress()) as build:
            catalog = build.publish().catalog
            assert len(build.review().packed) == len(catalog.episodes)
            return bytes_held_by(build)

    for name, count in (("few", FEW), ("many", MANY)):
        stamped_tables(workspace.folder / name, count, 5, 6)
        workspace.configure(name, path=workspace.folder / name)
    for _ in ("first", "repeated"):
        each = (bytes_kept("many") - bytes_kept("few")) / (MANY - FEW)
        assert 500 < each < MOST_BYTES_AN_EPISODE


def test_a_workers_job_does_not_grow_with_the_list_of_instructions(workspace):
    write_v2(workspace.source, takes(2), [], tasks=[f"task {n}" for n in range(5_000)])
    workspace.configure()
    sent = pickle.dumps(workspace.run_stages().catalog.train)
    assert len(sent) < 5_000
    assert [[*each.texts.values()] for each in pickle.loads(sent)] == [["task 0"], ["task 1"]]
