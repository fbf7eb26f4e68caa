"""Checks that a mixture does not train on a recording that it holds out."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError, about, counted, some_of
from robodata_pipeline.core.identity import UNKNOWN
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.format.mixture import Member, Mixture
from robodata_pipeline.ingest.choosing import identifier_for
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import list_source, steps_only
from robodata_pipeline.ingest.published import looks_renumbered, packed_episodes
from robodata_pipeline.pipeline.paths import project_cache, project_output, project_workers
from robodata_pipeline.sources.remote.opening import Wanted

MOST_LISTED = 1_000


class _Packed(NamedTuple):
    dataset: str
    episode: str  # its name
    split: str
    recording: str  # its identity


def check_no_leak(project: Project, mixture: Mixture, progress: Progress) -> None:
    """Stops if one of a mixture's datasets trains on a recording that another holds out."""
    parts = mixture.by_dataset()
    manifests = {name: Manifest.load(project.output / name) for name in parts}
    if not any(manifest.validation.episodes for manifest in manifests.values()):
        return
    packed = [
        episode
        for name, members in parts.items()
        for episode in _identify(project, name, members, progress)
        if episode.recording != UNKNOWN
    ]
    held_out = {episode.recording: episode for episode in packed if episode.split == "validation"}
    leaks = [e for e in packed if e.split == "train" and e.recording in held_out]
    if leaks:
        raise _leak_error(leaks, [held_out[leak.recording] for leak in leaks])


def _identify(
    project: Project, name: str, members: Sequence[Member], progress: Progress
) -> list[_Packed]:
    """Lists the episodes that a mixture takes of a dataset, with their splits and recordings' IDs.

    The IDs reveal a recording that one dataset of a mixture trains on and another validates on.
    """
    config, output = project.dataset(name), project_output(project, name)
    packed = taken = [*packed_episodes(output, members[0].version)]
    if all(member.episodes for member in members):
        numbers = {number for member in members for number in member.episodes or ()}
        taken = [record for record in packed if record["episode"] in numbers]
    splits = {record["source"]: record["split"] for record in taken}
    wanted = Wanted(
        lambda episodes: steps_only(episode for episode in episodes if episode.name in splits),
        are_few=config.episodes.include is not None,
    )
    with about(name), project_workers(project, config.path, [], progress) as workers:
        context = Context(name, config, project_cache(project, name), output, workers, progress)
        source = list_source(context, wanted)
        episodes = wanted.choose(source.episodes)
        if len(episodes) < len(splits) or looks_renumbered(packed, source):
            raise RobodataError(
                "its source has changed since it was built, so its recordings cannot be "
                f"compared with those that the mixture holds out. Build {name} first."
            )
        identities = identifier_for(context, source).identities(episodes)
    return [_Packed(name, ref.name, splits[ref.name], identities[ref.number]) for ref in episodes]


def _leak_error(trained: Sequence[_Packed], held_out: Sequence[_Packed]) -> RobodataError:
    pairs = [
        f"{leak.dataset}'s {leak.episode} is {other.dataset}'s {other.episode}"
        for leak, other in zip(trained, held_out, strict=True)
    ]
    names = defaultdict(list)
    for leak in trained[:MOST_LISTED]:
        names[leak.dataset].append(leak.episode)
    lines = [
        f"it would train on {counted(len(trained), 'recording')} that it holds out for validation: "
        f"{some_of(pairs, 3)}.",
        "Entries whose episodes have the same names hold out the same ones if they have the same "
        "`validation_fraction` and `validation_seed`. Otherwise add these to `episodes.exclude`:",
        *(f"  {name}: {json.dumps(found, ensure_ascii=False)}" for name, found in names.items()),
    ]
    if len(trained) > MOST_LISTED:
        lines.append(f"  and {len(trained) - MOST_LISTED:,} more, which the next build lists")
    return RobodataError("\n".join(lines))
