"""Applies a dataset's selection and edits to its source, and keeps its lock file up to date."""

from collections.abc import Sequence
from contextlib import nullcontext

from robodata_pipeline.config.edits import read_edits
from robodata_pipeline.config.lock_file import LockFile
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.ingest.choices import Choice, Comparison, choices_in, stray_error
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.edits import EpisodeEdits, match_edits
from robodata_pipeline.ingest.identifier import Identifier
from robodata_pipeline.ingest.published import was_renumbered_since
from robodata_pipeline.ingest.selection import check_selection, select


def identifier_for(context: Context, source: SourceIndex) -> Identifier:
    return Identifier(source, context.cache, context.workers, context.progress, context.dry_run)


def choose_episodes(context: Context, source: SourceIndex) -> tuple[list[EpisodeRef], EpisodeEdits]:
    """The selected episodes, and their edits. Stops if any choice has come to mean other data."""
    config, file = context.config, context.lock_file
    with file.changing(context.progress) if file and not context.dry_run else nullcontext():
        edits = read_edits(config.edits) if config.edits else None
        choices, lock = choices_in(source, config, edits), []
        if file and choices:
            _check_first_sight(context, file, source, choices)
            comparison = Comparison(choices, file.read(), identifier_for(context, source))
            if comparison.strays:
                raise stray_error(context.name, comparison.strays)
            lock = comparison.lock
        if not context.verifying:
            check_selection(source, config.episodes)
        selected = select(source.episodes, config.episodes)
        matched = match_edits(edits, source) if edits else EpisodeEdits()
        if file and not context.dry_run and (choices or file.path.exists()):
            if not edits:  # an edits file that is switched off may come back
                lock += [entry for entry in file.read() if entry.setting == "edits"]
            file.write(lock)
    return selected, matched


def _check_first_sight(
    context: Context, file: LockFile, source: SourceIndex, choices: Sequence[Choice]
) -> None:
    """Without a lock file, only the published version tells what its choices were made for."""
    published = None if file.path.exists() else context.output.published()
    if not published or not any(_was_built_with(published, choice) for choice in choices):
        return
    if was_renumbered_since(context.output, published, source):
        raise RobodataError(
            "the source has lost or renumbered episodes since the last build, and there is no "
            f"{file.path} to say which recordings `edits` and `episodes` were meant for. Check "
            f"them by hand, and run `robodata relock {context.name} --as-written`."
        )


def _was_built_with(published: Manifest, choice: Choice) -> bool:
    if choice.setting != "edits":
        return choice.key in map(str, published.settings["episodes"].get(choice.setting) or ())
    number = choice.episode.number if choice.episode else choice.key
    return published.curation.edits.get(str(number)) == choice.edit.record()
