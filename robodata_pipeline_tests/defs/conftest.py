import dagster as dg
import pytest

from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs import sensors
from robodata_pipeline.defs.instance import prepare_home


@pytest.fixture
def instance(workspace):
    workspace.save()
    home = prepare_home(load_project(workspace.config_file))
    with dg.DagsterInstance.from_config(str(home)) as opened:
        yield opened


@pytest.fixture(autouse=True)
def every_tick_looks_at_everything(monkeypatch):
    monkeypatch.setattr(sensors, "SECONDS_BETWEEN_LOOKS", 0)
