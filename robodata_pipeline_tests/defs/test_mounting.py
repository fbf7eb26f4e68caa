"""Our definitions inside someone else's Dagster project."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
import yaml
from filelock import FileLock

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs import definitions_for
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.workspace import Workspace

EXAMPLE = Path(__file__).parents[2] / "examples/own_dagster_project"
STAGES = ("raw_episodes", "norm_stats", "wds_shards", "manifest")


def host_definitions(folder):
    """It uses every name that we might, and writes the source of the project `left`."""

    class Stored(dg.ConfigurableIOManager):
        def handle_output(self, context, obj):
            (folder / "stored" / "-".join(context.asset_key.path)).write_text(str(obj))

        def load_input(self, context):
            return (folder / "stored" / "-".join(context.asset_key.path)).read_text()

    @dg.asset
    def manifest():
        write_v2(folder / "left/source", takes(2), [])
        return "the host's"

    @dg.asset(deps=[["left", "manifest"], ["right", "manifest"]])
    def policy(manifest):
        for side in ("left", "right"):
            with FileLock(folder / side / "out/arm/.robodata.lock", timeout=30):
                assert (folder / side / "out/arm/manifest.json").exists()
        return f"trained after {manifest}"

    own = dg.Definitions(
        assets=[manifest, policy],
        jobs=[dg.define_asset_job("build_dataset")],
        sensors=[dg.sensor(name="watch_datasets")(lambda: None)],
        schedules=[
            dg.ScheduleDefinition("repack_arm", cron_schedule="@daily", job_name="build_dataset")
        ],
        resources={"io_manager": Stored(), "robodata": "the host's"},
        executor=dg.multiprocess_executor.configured({"max_concurrent": 2}),
    )
    return dg.Definitions.merge(
        own,
        definitions_for(
            folder / "left/datasets.yaml", key_prefix="left", upstream={"arm": manifest}
        ),
        definitions_for(folder / "right/datasets.yaml", key_prefix="right"),
    )


@pytest.fixture
def projects(workspace):
    left, right = Workspace(workspace.folder / "left"), Workspace(workspace.folder / "right")
    for project in (left, right):
        project.folder.mkdir()
        project.config["settle_seconds"] = 0
        project.configure(watch=True, schedule="0 2 * * *", exports={"tfrecord": {}})
    write_v2(right.source, takes(3), [])
    (workspace.folder / "stored").mkdir()
    return left, right


def assert_all_ran(folder, projects, instance):
    projects[0].published().assert_holds(takes(2), [])
    projects[1].published().assert_holds(takes(3), [])
    stored = {path.name: path.read_text() for path in (folder / "stored").iterdir()}
    assert stored == {"manifest": "the host's", "policy": "trained after the host's"}
    for side in ("left", "right"):
        for asset in (*STAGES, "tfrecords"):
            assert len(instance.fetch_materializations(dg.AssetKey([side, asset]), 5).records) == 1
    assert [run.is_success for run in instance.get_runs()] == [True]


def test_a_job_of_the_host_runs_two_projects_in_one_process(workspace, projects, instance):
    host = host_definitions(workspace.folder)
    dg.Definitions.validate_loadable(host)
    host.resolve_job_def("build_dataset").execute_in_process(instance=instance, partition_key="arm")
    assert_all_ran(workspace.folder, projects, instance)


def test_the_implicit_job_runs_them_in_many_processes(workspace, projects, instance):
    (workspace.folder / "host.py").write_text(
        f"import pathlib, {__name__} as tests\ndefs = tests.host_definitions(pathlib.Path.cwd())"
    )
    options = ["-f", "host.py", "--select", "*", "--partition", "arm"]
    home = {"DAGSTER_HOME": str(instance.root_directory), "PYTHONPATH": str(EXAMPLE.parents[1])}
    command = [sys.executable, "-m", "dagster", "asset", "materialize", *options]
    subprocess.run(command, check=True, env=os.environ | home)
    assert_all_ran(workspace.folder, projects, instance)
    events = instance.all_logs(instance.get_runs()[0].run_id, dg.DagsterEventType.STEP_START)
    assert len({event.dagster_event.pid for event in events}) == 4


def test_only_a_projects_own_runs_hold_it_up(workspace, projects, instance):
    host = host_definitions(workspace.folder)
    repository = host.get_repository_def()

    def ticks(side):
        sensor = repository.get_sensor_def(f"{side}__watch_datasets")
        schedule = repository.get_schedule_def(f"{side}__repack_arm")
        return [
            sensor.evaluate_tick(dg.build_sensor_context(instance, repository_def=repository)),
            schedule.evaluate_tick(dg.build_schedule_context(instance, repository_def=repository)),
        ]

    for name in ("build_dataset", "left__build_dataset"):
        job = host.resolve_job_def(name)
        instance.create_run_for_job(job, tags={**job.run_tags, "dagster/partition": "arm"})
    assert [tick.skip_message for tick in ticks("left")] == ["arm: a run is under way"] * 2
    (request,), (_,) = (tick.run_requests for tick in ticks("right"))
    result = host.resolve_job_def(request.job_name).execute_in_process(
        {"ops": {"right__dataset_stages": {"config": {"force": True}}}}, instance, "arm"
    )
    assert len(result.get_asset_materialization_events()) == 5
    assert not list((workspace.folder / "stored").iterdir())


@pytest.mark.parametrize("mapping", [None, dg.StaticPartitionMapping({"monday": "arm"})])
def test_an_upstream_asset_may_have_partitions_of_its_own(workspace, instance, mapping):
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["monday", "tuesday"]))
    def manifest():
        write_v2(workspace.source, takes(2), [])

    workspace.configure()
    upstream = {"arm": dg.AssetDep(manifest, partition_mapping=mapping)}
    ours = definitions_for("datasets.yaml", key_prefix="robots", upstream=upstream)
    host = dg.Definitions.merge(dg.Definitions(assets=[manifest]), ours)
    dg.Definitions.validate_loadable(host)
    for key, partition in (manifest.key, "monday"), (dg.AssetKey(["robots", "manifest"]), "arm"):
        host.resolve_job_def("__ASSET_JOB").execute_in_process(
            instance=instance, partition_key=partition, asset_selection=[key]
        )
    host.resolve_job_def("robots__build_dataset").execute_in_process(None, instance, "arm")
    first = dg.AssetKey(["robots", "raw_episodes"])
    assert len(instance.fetch_materializations(first, 5).records) == 2


def test_the_component_loads_from_yaml(workspace, monkeypatch):
    folder = workspace.folder / "their_project/defs/robots"
    folder.mkdir(parents=True)
    write_v2(workspace.source, takes(2), [])
    workspace.configure()
    attributes = {
        "path": "{{ context.project_root }}/datasets.yaml",
        "key_prefix": "lab/robots",
        "upstream": {"arm": ["lab/recordings"]},
    }
    component = {"type": "robodata_pipeline.defs.RobodataComponent", "attributes": attributes}
    (folder / "defs.yaml").write_text(yaml.safe_dump(component))
    (workspace.folder / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "their_project"'
    )
    for package in folder.parents[0], folder.parents[1]:
        (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(workspace.folder)

    definitions = dg.load_from_defs_folder(path_within_project=workspace.folder)
    first = definitions.resolve_asset_graph().get(dg.AssetKey(["lab", "robots", "raw_episodes"]))
    assert first.parent_keys == {dg.AssetKey(["lab", "recordings"])}
    job = definitions.resolve_job_def("lab__robots__build_dataset")
    job.execute_in_process(partition_key="arm")
    workspace.published().assert_holds(takes(2), [])


def test_a_mistaken_argument_gets_a_message(workspace):
    workspace.configure()
    with pytest.raises(RobodataError, match="no dataset 'arms'\\. Did you mean 'arm'"):
        definitions_for("datasets.yaml", upstream={"arms": "recordings"})
    with pytest.raises(RobodataError, match="key_prefix 'my robots'"):
        definitions_for("datasets.yaml", key_prefix="my robots")


def test_the_package_imports_dagster_only_on_demand():
    code = "import sys, robodata_pipeline.defs.instance; assert 'dagster' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_example(workspace, instance):
    written = shutil.ignore_patterns("data", "out", ".robodata")
    folder = shutil.copytree(EXAMPLE, workspace.folder / "example", ignore=written)
    job = runpy.run_path(str(folder / "definitions.py"))["defs"].resolve_job_def(
        "record_pack_train"
    )
    result = job.execute_in_process(instance=instance, partition_key="arm")
    made = [event.asset_key.to_user_string() for event in result.get_asset_materialization_events()]
    assert made == ["recordings", *(f"robots/{stage}" for stage in STAGES), "policy"]


def test_a_job_of_the_host_may_leave_out_exports_that_only_some_ask_for(workspace, instance):
    write_v2(workspace.source, takes(2), [])
    workspace.configure("other", exports={"rlds": {}})
    workspace.configure(exports={"tfrecord": {}})
    policy = dg.asset(name="policy", deps=["manifest"])(lambda: None)
    job = dg.define_asset_job("train", [*STAGES, "policy"])
    own = dg.Definitions(assets=[policy], jobs=[job], resources={"io_manager": dg.mem_io_manager})
    host = dg.Definitions.merge(own, definitions_for("datasets.yaml"))
    dg.Definitions.validate_loadable(host)
    result = host.resolve_job_def("train").execute_in_process(None, instance, "arm")
    made = [event.asset_key.to_user_string() for event in result.get_asset_materialization_events()]
    assert made == [*STAGES, "policy"] and not (workspace.folder / "out/arm/exports").exists()
