import pytest

from robodata_pipeline_tests.support.hub import REPOSITORY, HubServer


@pytest.fixture
def hub(workspace, monkeypatch):
    """Points the client at a loopback server, in this process and in those that it starts."""
    from huggingface_hub import constants, hf_hub_url

    with HubServer() as hub:
        for variable, value in hub.environment(workspace.folder / "hf-home").items():
            monkeypatch.setenv(variable, value)
        # The client reads these once, when it is imported.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        assert hf_hub_url(REPOSITORY, "file").startswith(hub.endpoint)
        yield hub
