"""The sensor and the schedules, ticked by hand against a real instance."""

import shutil
import threading
import time

import dagster as dg
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs.graph import make_definitions
from robodata_pipeline.defs.instance import prepare_home
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import truncate


class Daemon:
    """Launches what a tick asks for, once for each run key."""

    def __init__(self, workspace, instance):
        self.workspace, self.instance = workspace, instance
        self.cursor, self.keys, self.reason = None, set(), None

    @property
    def definitions(self):
        return make_definitions(load_project(self.workspace.config_file))

    def watch(self):
        definitions = self.definitions
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=definitions)
        tick = definitions.resolve_sensor_def("watch_datasets").evaluate_tick(context)
        self.cursor = tick.cursor
        return self.launch(tick)

    def schedule(self):
        repository = self.definitions.get_repository_def()
        context = dg.build_schedule_context(self.instance, repository_def=repository)
        return self.launch(repository.get_schedule_def("repack_arm").evaluate_tick(context))

    def launch(self, tick):
        self.reason, outcomes = tick.skip_message, []
        for request in tick.run_requests:
            assert request.run_key not in self.keys
            self.keys.add(request.run_key)
            result = self.definitions.resolve_job_def(request.job_name).execute_in_process(
                instance=self.instance,
                partition_key=request.partition_key,
                tags=request.tags,
                raise_on_error=False,
            )
            outcomes.append((request.partition_key, result.success))
        return outcomes


@pytest.fixture
def daemon(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.config["settle_seconds"] = 0
    workspace.configure("unwatched")
    workspace.configure(watch=True, schedule="0 2 * * *")
    with dg.DagsterInstance.from_config(
        str(prepare_home(load_project(workspace.config_file)))
    ) as instance:
        yield Daemon(workspace, instance)


def test_there_and_back_again_and_deleted_output(workspace, daemon):
    for change in (
        lambda: None,
        lambda: write_v2(workspace.source, takes(3), []),
        lambda: write_v2(workspace.source, takes(2), []),
        lambda: shutil.rmtree(workspace.folder / "out"),
    ):
        change()
        assert daemon.watch() == [("arm", True)]
        assert daemon.watch() == daemon.schedule() == [] and daemon.reason == "arm: up to date"
    workspace.published().assert_holds(takes(2), [])


def test_a_failure_is_tried_three_times_until_something_changes(workspace, daemon):
    truncate(table_path(workspace.source, 1))
    assert [daemon.watch() for _ in range(4)] == [[("arm", False)]] * 3 + [[]]
    assert daemon.schedule() == [] and "3 runs failed" in daemon.reason
    table_path(workspace.source, 1).unlink()
    write_v2(workspace.source, takes(2), [])
    assert daemon.watch() == [("arm", True)]


def test_the_sensor_waits_for_the_source_to_rest(workspace, daemon):
    workspace.config["settle_seconds"] = 0.5
    workspace.save()
    for count in (2, 3):
        write_v2(workspace.source, takes(count), [])
        assert daemon.watch() == [] and "come to rest" in daemon.reason
        time.sleep(0.5)
    assert daemon.watch() == [("arm", True)]


def test_a_scheduled_run_waits_for_it_too(workspace, daemon):
    def record():
        for count in range(3, 15):
            write_v2(workspace.source, takes(count), [])
            time.sleep(0.15)

    workspace.config["settle_seconds"] = 1.5
    workspace.save()
    (recorder := threading.Thread(target=record)).start()
    time.sleep(0.05)
    assert daemon.schedule() == [("arm", True)]
    recorder.join()
    assert workspace.published().manifest["episodes"] == 14


def test_a_mixture_follows_its_watched_dataset(workspace, daemon):
    workspace.config["mixtures"] = {"mix": {"arm": 1}}
    workspace.save()
    assert [daemon.watch() for _ in range(3)] == [[("arm", True)], [("mix", True)], []]
