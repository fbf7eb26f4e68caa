import pytest

from robodata_pipeline_tests.support.hub import HubServer


@pytest.fixture
def hub(workspace, monkeypatch):
    with HubServer() as hub:
        hub.point_client(monkeypatch, workspace.folder / "hf-home")
        yield hub
