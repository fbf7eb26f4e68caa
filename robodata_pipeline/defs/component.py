"""Puts a datasets.yaml into another Dagster project, from Python or from YAML."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import dagster as dg
from pydantic import Field

from robodata_pipeline.config.project import load_project
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.defs.graph import make_definitions
from robodata_pipeline.defs.mount import Mount

UpstreamAsset = str | dg.AssetKey | dg.AssetsDefinition | dg.AssetSpec | dg.AssetDep

# A prefix goes into the names of jobs and ops, which must be identifiers.
_PREFIX_PART = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def definitions_for(
    path: str | os.PathLike[str],
    *,
    key_prefix: str | Sequence[str] | None = None,
    upstream: Mapping[str, UpstreamAsset | Sequence[UpstreamAsset]] | None = None,
) -> dg.Definitions:
    """Returns the Dagster assets, jobs, sensors and schedules of a datasets.yaml, to merge.

    `key_prefix` goes before every asset key and name: "robots" gives `robots/manifest` and
    `robots__build_dataset`. `upstream` maps a dataset to the assets that write its source.
    """
    project = load_project(Path(path).absolute())
    upstream = upstream or {}
    project.check_known(list(upstream), project.entries)
    deps = {name: _deps(assets) for name, assets in upstream.items()}
    return make_definitions(Mount(project, _prefix(key_prefix), deps))


class RobodataComponent(dg.Component, dg.Model, dg.Resolvable):
    """Turns the robot recordings of a datasets.yaml into training shards."""

    path: str = Field("datasets.yaml", description="Relative to the folder of this defs.yaml.")
    key_prefix: str | None = Field(None, description="Goes before every asset key and name.")
    upstream: dict[str, list[str]] | None = Field(
        None, description="For each dataset, the keys of the assets that write its source."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions_for(
            context.path / self.path, key_prefix=self.key_prefix, upstream=self.upstream
        )


def _prefix(given: str | Sequence[str] | None) -> tuple[str, ...]:
    if not given:
        return ()
    parts = tuple(given.split("/") if isinstance(given, str) else given)
    if not all(map(_PREFIX_PART.fullmatch, parts)):
        raise RobodataError(
            f"the key_prefix {given!r} cannot be part of a Dagster name. Use ASCII letters, digits "
            "and _, starting with a letter, and / between levels."
        )
    return parts


def _deps(given: UpstreamAsset | Sequence[UpstreamAsset]) -> list[dg.AssetDep]:
    assets = [given] if isinstance(given, UpstreamAsset) else given
    return [_dep(asset) for asset in assets]


def _dep(asset: UpstreamAsset) -> dg.AssetDep:
    if isinstance(asset, dg.AssetDep):
        return asset
    return dg.AssetDep(dg.AssetKey.from_user_string(asset) if isinstance(asset, str) else asset)
