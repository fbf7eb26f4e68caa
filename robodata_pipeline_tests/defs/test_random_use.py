"""After random changes, runs and ticks, the UI shows what `status` and a fresh build say."""

import json
import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from robodata_pipeline import build
from robodata_pipeline.cli.main import main
from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.review.checks import CHECKS, run_checks
from robodata_pipeline_tests.defs.test_automation import Daemon
from robodata_pipeline_tests.defs.ui import STAGES, materialize, showing
from robodata_pipeline_tests.support.lerobot import table_path, write_v2
from robodata_pipeline_tests.support.takes import take, takes
from robodata_pipeline_tests.support.workspace import Workspace, tree, truncate

SEEDS = os.environ.get("ROBODATA_TEST_SEEDS", "1").split()
ASSETS = {"arm": STAGES, "hand": (*STAGES, "tfrecords"), "arm2": (*STAGES, "rlds_dataset")}
MIXTURES = {"mix": ["hand"], "arms": ["arm", "arm2"]}
WORDS = {"current": "up to date", "stale": "out of date", "broken": "cannot be built"}


class Lab:
    """`arm` is scheduled and `arm2` watched, and so `arms` follows. The rest is built by hand."""

    def __init__(self, workspace, instance, seed):
        self.workspace, self.instance, self.random = workspace, instance, random.Random(seed)
        self.recorded = {name: takes(3) for name in ASSETS}
        self.daemon, self.damaged = Daemon(workspace, instance), set()
        workspace.config["settle_seconds"] = 0
        workspace.config["mixtures"] = {"mix": {"hand": 1}, "arms": {"parts": ["arm*"]}}
        workspace.configure("arm", "arm", schedule="0 2 * * *")
        workspace.configure("arm2", "arm2", watch=True, exports={"rlds": {}})
        workspace.configure("hand", "hand", exports={"tfrecord": {}})
        for name in ASSETS:
            self.repair(name)

    def source(self, name):
        return self.workspace.folder / name

    def repair(self, name):
        shutil.rmtree(self.source(name), ignore_errors=True)
        write_v2(self.source(name), self.recorded[name], [])

    def break_a_file(self, name):
        self.repair(name)
        truncate(table_path(self.source(name), 1))

    def lose_the_source(self, name):
        shutil.rmtree(self.source(name), ignore_errors=True)

    def add_an_episode(self, name):
        number = len(self.recorded[name])
        repeated = replace(self.recorded[name][0], number=number)
        self.recorded[name].append(self.random.choice([take(number), repeated]))
        write_v2(self.source(name), self.recorded[name], [])

    def edit(self, name):
        """Changes a setting, or changes it back."""
        entry = self.workspace.config["datasets"][name]
        key, value = self.random.choice([("chunk", 4), ("episodes", {"exclude": [0]})])
        if not entry.pop(key, None):
            entry[key] = value
        self.workspace.save()

    def delete_a_shard(self, name):
        for shard in self.workspace.folder.glob(f"out/{name}/*/shard-00000.tar"):
            shard.unlink()
            self.damaged.add(name)

    def build_outside_dagster(self, name):
        with suppress(RobodataError):
            build(self.workspace.config_file, name)

    def change(self, name):
        changes = [self.break_a_file, self.lose_the_source, self.add_an_episode, self.edit]
        changes += [self.delete_a_shard, self.build_outside_dagster]
        is_broken = self.status(name).state == "broken"
        change = self.repair if is_broken and self.random.random() < 0.7 else None
        change = change or self.random.choice(changes)
        print(name, change.__name__)
        change(name)

    def status(self, name):
        printed = json.loads(CliRunner().invoke(main, ["status", "--json", name]).stdout)
        return SimpleNamespace(**(printed["datasets"] | printed["mixtures"])[name])

    def fresh_build(self, name):
        """The version and each check's state, from an empty cache. None if the build fails."""
        other = Workspace(self.workspace.folder / "fresh")
        shutil.rmtree(other.folder, ignore_errors=True)
        other.folder.mkdir()
        entry = self.workspace.config["datasets"][name]
        other.configure(name, **entry | {"path": self.source(name)})
        with (
            suppress(RobodataError),
            open_build(load_project(other.config_file), name, Progress()) as stages,
        ):
            built = stages.publish()
            found = run_checks(built.catalog, stages.review(), built.stats, built.packed)
            states = {check.name: "failed" if found[check] else "succeeded" for check in CHECKS}
            return built.packed.manifest.version, states
        return None


def assert_status_is_shown(lab, ui, name):
    asset, status = "manifest" if name in ASSETS else "mixtures", lab.status(name)
    text = ": ".join(filter(None, [WORDS[status.state], "; ".join(status.reasons)]))
    assert ui.partition(asset, name)["status"] == text
    state, listed = ui.up_to_date(asset)
    assert (f"` {name}: " in listed) == (status.state != "current")
    assert state == ("SUCCEEDED" if listed == "All are up to date." else "FAILED")
    if status.state != "current":
        assert " ".join(text.split()) in listed
    elif name in ASSETS:
        assert_built(lab, ui, name, ASSETS[name])
        assert (
            ui.partition("manifest", name)["version"] == status.version == lab.fresh_build(name)[0]
        )
    else:
        assert ui.states(name)[0] == {"mixtures": "materialized"}
        assert ui.partition("mixtures", name)["sync"] == "FRESH"


def assert_built(lab, ui, name, assets):
    states, checks = ui.states(name)
    for asset in assets:
        assert (states[asset], ui.partition(asset, name)["sync"]) == ("materialized", "FRESH"), (
            asset
        )
    expected = lab.fresh_build(name)[1]
    # A fresh build has nothing to repair. This check must agree with the run that is shown.
    if name in lab.damaged and "wds_shards" in assets:
        work = ui.partition("wds_shards", name)["work"]
        assert work != "reused" or checks["shards_were_intact"] == "succeeded"
        expected["shards_were_intact"] = checks["shards_were_intact"]
    for check in CHECKS:
        assert check.asset not in assets or checks[check.name] == expected[check.name], check.name


def run_some_assets(lab, ui, name):
    chosen = lab.random.sample(ASSETS[name], lab.random.choice([1, 1, 2, len(ASSETS[name])]))
    print(name, chosen)
    # An export has fewer partitions than the stages, so Dagster gives it a run of its own.
    for assets in filter(None, [{*chosen} & {*STAGES}, {*chosen} - {*STAGES}]):
        has_succeeded = materialize(lab.workspace, lab.instance, name, *assets)
        assert has_succeeded == bool(lab.fresh_build(name))
    if has_succeeded:
        last = max(STAGES.index(asset) if asset in STAGES else 0 for asset in chosen)
        assert_built(lab, ui, name, {*chosen, *STAGES[: last + 1]})
    else:
        states, checks = ui.states(name)
        assert {states[asset] for asset in chosen} == {*checks.values()} == {"failed"}
    return [name]


def run_the_mixture(lab, ui, name):
    (mixture,) = (mixture for mixture, members in MIXTURES.items() if name in members)
    has_succeeded = materialize(lab.workspace, lab.instance, mixture, "mixtures")
    assert has_succeeded == all(map(lab.fresh_build, MIXTURES[mixture]))
    assert ui.states(mixture)[0] == {"mixtures": "materialized" if has_succeeded else "failed"}
    if not has_succeeded:  # what it published before may be up to date, which a tick then shows
        return tick_the_sensor(lab, ui, name)
    return [mixture, *MIXTURES[mixture]]


def tick_the_schedule(lab, ui, name):
    lab.daemon.schedule()
    return [] if "3 runs failed" in (lab.daemon.reason or "") else ["arm"]


def tick_the_sensor(lab, ui, name):
    """Ticks until it launches nothing more. It builds what is watched, and nothing else."""
    unwatched = [lab.workspace.folder / "out" / name for name in ("arm", "hand", "mix")]
    published, can_be_built = [*map(tree, unwatched)], bool(lab.fresh_build("arm2"))
    for _ in range(5):
        if not (launched := lab.daemon.watch()):
            break
        for name, has_succeeded in launched:
            assert has_succeeded == (can_be_built or name != "arm2")
    assert not launched and [*map(tree, unwatched)] == published
    if can_be_built:
        assert lab.status("arm2").state == "current"
        assert lab.status("arm").state != "current" or lab.status("arms").state == "current"
    return [*ASSETS, *MIXTURES]


@pytest.mark.needs("a server")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_ui_agrees_with_status_and_a_fresh_build(workspace, instance, seed):
    lab = Lab(workspace, instance, seed)
    uses = [run_some_assets] * 4 + [tick_the_sensor] * 3 + [run_the_mixture, tick_the_schedule]
    with showing(workspace, instance) as ui:
        for _ in range(30):
            name = lab.random.choice([*ASSETS])
            for _ in range(lab.random.choice([0, 1, 1, 2])):
                lab.change(name)
            use = lab.random.choice(uses)
            print(name, use.__name__)
            for concerned in use(lab, ui, name):
                assert_status_is_shown(lab, ui, concerned)
