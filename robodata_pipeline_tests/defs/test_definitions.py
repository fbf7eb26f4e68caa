import os
import subprocess
import sys
from pathlib import Path

import dagster as dg

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs.graph import standalone_definitions
from robodata_pipeline_tests.support.lerobot import write_v2
from robodata_pipeline_tests.support.takes import takes

CHECKOUT = Path(__file__).parents[2]


def test_the_graph(workspace):
    workspace.config["mixtures"] = {"all": {"one": 1}, "faulty": {"two": 1}}
    workspace.configure("one", schedule={"cron": "0 2 * * *", "timezone": "europe/berlin"})
    workspace.config["datasets"]["one"]["exports"] = {"tfrecord": {}}
    workspace.configure("both", exports={"tfrecord": {}, "processed_demos": {}})
    workspace.configure("late", schedule="0 x * * *")
    workspace.configure("broken", chunks=1)
    definitions = standalone_definitions(load_project(workspace.config_file))
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.path[0]: spec for spec in definitions.resolve_all_asset_specs()}
    parents = {name: sorted(d.asset_key.path[0] for d in spec.deps) for name, spec in specs.items()}
    assert parents == {
        "raw_episodes": [],
        "norm_stats": ["raw_episodes"],
        "wds_shards": ["norm_stats"],
        "manifest": ["wds_shards"],
        "tfrecords": ["raw_episodes"],
        "processed_demos": ["raw_episodes"],
        "mixtures": ["manifest"],
        "mistakes_in_config": [],
    }
    assert [schedule.name for schedule in definitions.schedules] == ["repack_one"]
    assert [sensor.name for sensor in definitions.sensors] == [
        "watch_datasets",
        "free_crashed_runs",
        "mistakes_in_config",
    ]
    assert [job.name for job in definitions.jobs] == ["build_dataset", "build_mixture"]
    del specs["mistakes_in_config"]
    for spec in specs.values():
        assert spec.description and spec.code_version and spec.kinds
    assert specs["tfrecords"].partitions_def.get_partition_keys() == ["one", "both"]
    assert specs["processed_demos"].partitions_def.get_partition_keys() == ["both"]
    assert specs["manifest"].partitions_def.get_partition_keys() == [
        "one",
        "both",
        "late",
        "broken",
    ]


def test_the_checkouts_dagster_yaml_is_the_packaged_one():
    ours, packaged = CHECKOUT / "dagster.yaml", CHECKOUT / "robodata_pipeline/defs/dagster.yaml"
    assert ours.samefile(packaged) and not packaged.is_symlink()  # a wheel holds no links


def test_a_projects_own_dagster_yaml_applies(workspace):
    write_v2(workspace.source, takes(1), [])
    workspace.configure()
    (workspace.folder / "dagster.yaml").write_text("storage: {sqlite: {base_dir: history}}")
    workspace.robodata("build")
    assert list((workspace.folder / "history").rglob("runs.db"))


def test_a_downstream_asset_alone_never_packs_stale_input(workspace):
    write_v2(workspace.source, takes(2), [])
    workspace.build()
    write_v2(workspace.source, takes(3), [])
    materialize = ["-m", "dagster", "asset", "materialize", "-m", "robodata_pipeline.definitions"]
    command = [sys.executable, *materialize, "--select", "manifest", "--partition", "arm"]
    (workspace.folder / "dagster.yaml").write_text("telemetry: {enabled: false}")
    subprocess.run(command, check=True, env=os.environ | {"DAGSTER_HOME": str(workspace.folder)})
    workspace.published().assert_holds(takes(3), [])
