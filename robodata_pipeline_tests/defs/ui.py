"""Asks Dagster's GraphQL API what its pages ask it, and launches runs as its buttons do."""

from contextlib import contextmanager

import dagster as dg
from dagster_graphql.test.utils import define_out_of_process_workspace, execute_dagster_graphql

import robodata_pipeline
from robodata_pipeline.config.project import load_project
from robodata_pipeline.defs.graph import standalone_definitions

STAGES = ("raw_episodes", "norm_stats", "wds_shards", "manifest")
GRAPH = """{ assetNodes {
  assetKey { path } description partitionKeys
  assetPartitionStatuses { ... on DefaultPartitionStatuses {
    materializedPartitions failedPartitions } }
  assetChecksOrError { ... on AssetChecks { checks { name
    executionForLatestMaterialization { status evaluation { description } } partitionStatuses {
    ... on AssetCheckDefaultPartitionStatuses {
      succeededPartitions failedPartitions executionFailedPartitions skippedPartitions } } } } }
} }"""
TEXTS = "metadataEntries { label ... on TextMetadataEntry { text } }"
PARTITION = f"""query ($key: AssetKeyInput!, $name: String!) {{
  assetNodeOrError(assetKey: $key) {{ ... on AssetNode {{
    staleStatus(partition: $name)
    assetMaterializations(partitions: [$name], limit: 1) {{ {TEXTS} }}
    assetObservations(partitions: [$name], limit: 1) {{ {TEXTS} }} }} }} }}"""
CHECK = """query ($key: AssetKeyInput!, $check: String!, $name: String!) {
  assetCheckExecutions(assetKey: $key, checkName: $check, partition: $name, limit: 1) {
    evaluation { description } } }"""


class UI:
    def __init__(self, workspace, instance, server):
        self.workspace, self.instance, self.server = workspace, instance, server

    def ask(self, query, asset=None, **variables):
        variables |= {"key": {"path": [asset]}} if asset else {}
        answer = execute_dagster_graphql(self.server.create_request_context(), query, variables)
        assert not answer.errors
        return answer.data

    def graph(self):
        return {node["assetKey"]["path"][0]: node for node in self.ask(GRAPH)["assetNodes"]}

    def states(self, name):
        """The state of one partition of each asset, and of each check. Missing ones are absent."""
        assets, checks = {}, {}
        for asset, node in self.graph().items():
            assets |= state_among(asset, node["assetPartitionStatuses"], name)
            for check in node["assetChecksOrError"]["checks"]:
                checks |= state_among(check["name"], check["partitionStatuses"], name)
        return assets, checks

    def up_to_date(self, asset="manifest"):
        """The state that the graph shows for this check, and the text on its page."""
        (check,) = self.graph()[asset]["assetChecksOrError"]["checks"]
        latest = check["executionForLatestMaterialization"]
        return latest["status"], latest["evaluation"]["description"]

    def partition(self, asset, name):
        """The texts on a partition's page, and whether Dagster calls it unsynced."""
        node = self.ask(PARTITION, asset, name=name)["assetNodeOrError"]
        events = node["assetMaterializations"] + node["assetObservations"]
        facts = {e["label"]: e.get("text") for event in events for e in event["metadataEntries"]}
        return facts | {"sync": node["staleStatus"]}

    def verdict(self, asset, check, name):
        (latest,) = self.ask(CHECK, asset, check=check, name=name)["assetCheckExecutions"]
        return latest["evaluation"]["description"]


def state_among(what, lists, name):
    states = [key.removesuffix("Partitions") for key in lists or {} if name in lists[key]]
    return {what: " and ".join(states)} if states else {}


@contextmanager
def showing(workspace, instance):
    """Loads the definitions as they are now, as the webserver does when it starts."""
    file = f"{robodata_pipeline.__path__[0]}/definitions.py"
    with define_out_of_process_workspace(file, "defs", instance) as server:
        yield UI(workspace, instance, server)


def materialize(workspace, instance, partition, *assets):
    job = standalone_definitions(load_project(workspace.config_file)).resolve_job_def("__ASSET_JOB")
    return job.execute_in_process(
        {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
        instance,
        partition,
        asset_selection=[*map(dg.AssetKey, assets)],
        raise_on_error=False,
    ).success
