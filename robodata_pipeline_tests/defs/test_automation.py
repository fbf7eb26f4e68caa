"""The sensor and the schedules, ticked by hand against a real instance."""

import errno
import shutil
import threading
import time
from types import SimpleNamespace

import dagster as dg
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs import background, definitions_for, history, sensors
from robodata_pipeline.defs.graph import standalone_definitions
from robodata_pipeline.ingest import plan
from robodata_pipeline.pipeline.status import Status
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import tree, truncate, until


class Daemon:
    """Launches what a tick asks for, once for each run key."""

    def __init__(self, workspace, instance):
        self.workspace, self.instance = workspace, instance
        self.cursor, self.keys, self.reason = None, set(), None

    @property
    def definitions(self):
        return standalone_definitions(load_project(self.workspace.config_file))

    def watch(self, loaded=None):
        """`loaded` are definitions from before a change. Without them, a tick follows a Reload."""
        definitions = loaded or self.definitions
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=definitions)
        tick = definitions.resolve_sensor_def("watch_datasets").evaluate_tick(context)
        self.cursor = tick.cursor
        return self.launch(tick)

    def schedule(self, loaded=None):
        repository = (loaded or self.definitions).get_repository_def()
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
def daemon(workspace, instance):
    write_v2(workspace.source, takes(2), [])
    workspace.config["settle_seconds"] = 0
    workspace.configure("unwatched")
    workspace.configure(watch=True, schedule="0 2 * * *")
    return Daemon(workspace, instance)


def test_there_and_back_again_and_deleted_output(workspace, daemon, monkeypatch):
    monkeypatch.setattr(history, "MOST_ATTEMPTS", 1)  # a run that helped uses up no attempt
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


@pytest.mark.parametrize(
    ("name", "schedule", "fate"),
    [
        ("arm", None, "removed"),
        ("renamed", "0 2 * * *", "removed"),
        ("arm", "0 3 * * *", "changed"),
        ("arm", {"cron": "0 2 * * *", "timezone": "Asia/Tokyo"}, "changed"),
    ],
)
def test_a_schedule_that_left_the_file_stops_at_once(workspace, daemon, name, schedule, fate):
    loaded = daemon.definitions
    del workspace.config["datasets"]["arm"]
    workspace.configure(name, schedule=schedule)
    assert daemon.schedule(loaded) == []
    assert f"arm: its schedule was {fate} in datasets.yaml. Press Reload" in daemon.reason


def test_a_slow_source_holds_up_no_other(workspace, daemon, monkeypatch):
    answers, calls, fingerprint_tree = threading.Event(), [], sensors.fingerprint_tree

    def slow_for_arm(config):
        if config.schedule:
            calls.append(config)
            assert answers.wait(30)
        return fingerprint_tree(config)

    monkeypatch.setattr(sensors, "fingerprint_tree", slow_for_arm)
    monkeypatch.setattr(background, "SECONDS_FOR_ONE", 0.2)
    workspace.configure("quick", watch=True)
    loaded = daemon.definitions
    assert until(lambda: daemon.watch(loaded)) == [("quick", True)]
    assert daemon.watch(loaded) == [] and "arm: still checking" in daemon.reason
    answers.set()
    assert until(lambda: daemon.watch(loaded)) == [("arm", True)]
    assert len(calls) == 1


def test_a_source_that_cannot_be_read_holds_up_no_other(workspace, daemon, monkeypatch):
    fingerprint_tree = sensors.fingerprint_tree

    def failing_for_arm(config):
        if config.schedule:
            raise OSError(errno.ESTALE, "Stale file handle")
        return fingerprint_tree(config)

    monkeypatch.setattr(sensors, "fingerprint_tree", failing_for_arm)
    workspace.configure("sound", watch=True)
    assert daemon.watch() == [("sound", True)]
    assert daemon.watch() == [] and "arm: Stale file handle" in daemon.reason


def test_a_sensor_tells_of_a_bad_cron_until_it_is_mended(workspace, daemon):
    workspace.configure(schedule="0 x * * *")
    sensor = daemon.definitions.resolve_sensor_def("mistakes_in_config")
    assert "arm.schedule: '0 x * * *' is not valid cron" in sensor().skip_message
    workspace.configure(schedule="0 2 * * *")
    assert "Press Reload" in sensor().skip_message


def test_the_materialize_button_counts_as_a_run_of_the_dataset(daemon):
    job = daemon.definitions.resolve_job_def("__ASSET_JOB")
    selection, tags = {dg.AssetKey("manifest")}, {"dagster/partition": "arm"}
    daemon.instance.create_run_for_job(job, asset_selection=selection, tags=tags)
    assert daemon.watch() == [] and daemon.reason == "arm: a run is under way"


def statuses(instance, name, asset="manifest"):
    """All that was ever recorded, oldest first."""
    wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[name])
    records = instance.fetch_observations(wanted, 100, ascending=True).records
    return [record.asset_observation.metadata["status"].value for record in records]


def verdicts(instance):
    key = dg.AssetCheckKey(dg.AssetKey("manifest"), "up_to_date")
    return len(instance.event_log_storage.get_asset_check_execution_history(key, 100))


def test_what_is_not_watched_is_recorded_once_for_each_change_and_not_built(workspace, instance):
    write_v2(workspace.source, takes(2), [])
    workspace.config["mixtures"] = {"mix": {"arm": 1}}
    workspace.configure()
    workspace.robodata("build")
    daemon, published = Daemon(workspace, instance), tree(workspace.folder / "out")
    for change in (lambda: None, lambda: workspace.configure(chunk=4), workspace.configure):
        change()
        assert daemon.watch() == daemon.watch() == []
    assert statuses(instance, "arm") == [
        "up to date",
        "out of date: settings changed: chunk",
        "up to date",
    ]
    assert verdicts(instance) == 3 and tree(workspace.folder / "out") == published
    workspace.build(chunk=4)
    assert daemon.watch() == [("arm", True)] and daemon.watch() == []
    assert statuses(instance, "mix", "mixtures")[-1].endswith("versions changed")


def test_what_is_not_watched_is_seldom_looked_at(workspace, daemon, monkeypatch):
    monkeypatch.setattr(sensors, "SECONDS_BETWEEN_LOOKS", 600)
    loaded = daemon.definitions
    daemon.watch(loaded)
    workspace.configure("unwatched", path="nowhere")
    daemon.watch(loaded)
    assert statuses(daemon.instance, "unwatched") == [
        "out of date: it was never built, or its output is gone"
    ]


def test_a_run_that_corrects_the_ui_builds_nothing(workspace, instance):
    write_v2(workspace.source, takes(2), [])
    workspace.build()
    daemon, published = Daemon(workspace, instance), tree(workspace.folder / "out")
    launch = daemon.launch
    daemon.launch = lambda tick: write_v2(workspace.source, takes(3), []) and launch(tick)
    assert daemon.watch() == [("arm", True)]
    assert tree(workspace.folder / "out") == published
    assert statuses(instance, "arm")[-1].startswith("out of date")


def test_a_syntax_error_is_reported_once(workspace, daemon, capfd):
    workspace.configure("broken", chunks=1)
    loaded = daemon.definitions
    workspace.config_file.write_text("datasets: [")
    for _ in range(3):
        assert daemon.watch(loaded) == daemon.schedule(loaded) == []
    assert "datasets.yaml" in daemon.reason and capfd.readouterr().err.count(daemon.reason) == 1
    assert loaded.resolve_sensor_def("mistakes_in_config")().skip_message == daemon.reason
    assert statuses(daemon.instance, "arm") == [f"cannot be built: {daemon.reason}"]
    workspace.save()
    assert daemon.watch(loaded) == [("arm", True)]
    assert daemon.watch(loaded) == [] and daemon.reason.startswith("arm: up to date; ")
    assert "chunks" in daemon.reason


def test_a_dataset_that_stays_out_of_date_is_not_built_for_ever(workspace, daemon, monkeypatch):
    """As large recordings do on a file server whose clock is ahead."""
    monkeypatch.setattr(plan, "HASHED_IN_A_DRY_RUN", 0)
    behind = time.time_ns() - 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: behind)
    assert [daemon.watch() for _ in range(4)] == [[("arm", True)]] * 3 + [[]]
    assert "3 runs left it out of date" in daemon.reason


def test_a_mixture_that_the_sensor_publishes_builds_no_dataset(workspace, daemon):
    workspace.config["mixtures"] = {"mix": {"arm": 1, "unwatched": 1}}
    workspace.save()
    workspace.robodata("build", "arm", "unwatched")
    published, launch = tree(workspace.folder / "out/unwatched"), daemon.launch
    daemon.launch = lambda tick: write_v2(workspace.source, takes(3), []) and launch(tick)
    assert daemon.watch() == [("mix", True)]
    assert tree(workspace.folder / "out/unwatched") == published


def listed(instance):
    key = dg.AssetCheckKey(dg.AssetKey("manifest"), "up_to_date")
    return instance.get_latest_asset_check_evaluation_record(key).evaluation.description


def test_the_check_covers_the_file_as_it_is_without_a_reload(workspace, daemon):
    workspace.config["mixtures"] = {"gone": {"unwatched": 1}}
    workspace.save()
    workspace.robodata("build", "arm")
    assert "unwatched: not looked at yet" in listed(daemon.instance)
    loaded = daemon.definitions
    del workspace.config["datasets"]["unwatched"], workspace.config["mixtures"]
    workspace.configure("new", watch=True)
    assert daemon.watch(loaded) == [] and "new: reload the definitions" in daemon.reason
    (line,) = listed(daemon.instance).splitlines()
    assert "new: out of date: it was never built" in line
    assert statuses(daemon.instance, "gone", "mixtures") == []


def test_a_slow_look_that_a_run_overtook_is_not_recorded(workspace, daemon, monkeypatch):
    answers, dataset_status = threading.Event(), sensors.dataset_status

    def slow(project, name, tree=None):
        status = dataset_status(project, name, tree)
        if name == "unwatched" and status.state == "stale":
            assert answers.wait(30)
        return status

    monkeypatch.setattr(sensors, "dataset_status", slow)
    monkeypatch.setattr(background, "SECONDS_FOR_ONE", 0.3)
    loaded = daemon.definitions
    daemon.watch(loaded)
    workspace.robodata("build", "unwatched")
    answers.set()
    daemon.watch(loaded)
    assert statuses(daemon.instance, "unwatched") == ["up to date"]


def test_many_datasets_and_mixtures_take_a_small_share_of_time(workspace, daemon, monkeypatch):
    clock = SimpleNamespace(now=1e9, busy=0, time=lambda: clock.now)

    def slow(project, name):
        clock.now, clock.busy = clock.now + 1, clock.busy + 1
        return Status(name, "stale", ["it changed"])

    monkeypatch.setattr(sensors, "time", clock)
    monkeypatch.setattr(sensors, "SECONDS_BETWEEN_LOOKS", 20)
    monkeypatch.setattr(sensors, "dataset_status", slow)
    monkeypatch.setattr(sensors, "mixture_status", slow)
    workspace.config["mixtures"] = {f"mix{number}": {"arm": 1} for number in range(4)}
    workspace.config["datasets"] = {f"d{number}": {"path": "source"} for number in range(4)}
    workspace.configure(schedule="0 2 * * *")
    loaded = daemon.definitions
    for _ in range(20):
        assert daemon.watch(loaded) == []
        clock.now += 20
    assert 9 < clock.busy < 0.1 * (clock.now - 1e9)


def test_the_ui_is_not_corrected_while_a_job_of_the_users_may_be_building(workspace, instance):
    write_v2(workspace.source, takes(2), [])
    workspace.build()
    theirs = dg.Definitions(jobs=[dg.define_asset_job("theirs")])
    host = dg.Definitions.merge(definitions_for(workspace.config_file), theirs)
    job, daemon = host.resolve_job_def("theirs"), Daemon(workspace, instance)
    run = instance.create_run_for_job(job, tags={"dagster/partition": "arm"})
    assert daemon.watch(host) == []
    instance.report_run_failed(run)
    assert daemon.watch(host) == [("arm", True)]
