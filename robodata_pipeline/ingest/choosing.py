"""Applies a dataset's selection and edits to its source, and keeps its lock file up to date."""

from collections.abc import Sequence
from contextlib import nullcontext

from robodata_pipeline.config.edits import read_edits
from robodata_pipeline.config.lock_file import LockFile
from robodata_pipeline.core.cameras import InterleavedReader
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.format.manifest import Manifest
from robodata_pipeline.ingest.choices import Choice, Comparison, choices_in, stray_error
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.edits import EpisodeEdits, match_edits
from robodata_pipeline.ingest.identifier import Identifier
from robodata_pipeline.ingest.labels import with_labels
from robodata_pipeline.ingest.published import was_renumbered_since
from robodata_pipeline.ingest.selection import check_selection
from robodata_pipeline.ingest.tags_file import read_tags_file


def identifier_for(context: Context, source: SourceIndex) -> Identifier:
    return Identifier(source, context.cache, context.workers, context.progress, context.dry_run)


def apply_choices(context: Context, source: SourceIndex) -> tuple[SourceIndex, EpisodeEdits]:
    """Returns the source with the user's labels added, and the user's edits of its episodes.

    The labels are tags and segments. It updates the lock file, which records the data that each
    edit, tag and selection meant, and raises RobodataError if one now points at other data.
    """
    config, file = context.config, context.lock_file
    with file.changing(context.progress) if file and not context.dry_run else nullcontext():
        edits = read_edits(config.edits) if config.edits else None
        tagged = read_tags_file(config.tags_file) if config.tags_file else []
        choices, lock = choices_in(source, config.episodes, edits, tagged), []
        if file and choices:
            _check_first_sight(context, file, source, choices)
            comparison = Comparison(choices, file.read(), identifier_for(context, source))
            if comparison.strays:
                raise stray_error(context.name, comparison.strays)
            lock = comparison.lock
        if not context.verifying:
            check_selection(source, config.episodes)
        matched = match_edits(edits, source) if edits else EpisodeEdits()
        labelled = with_labels(source, config, tagged, matched)
        if file and not context.dry_run and (choices or file.path.exists()):
            for setting in ("edits", "tags_file"):
                if not getattr(config, setting):  # a file that is switched off may come back
                    lock += [entry for entry in file.read() if entry.setting == setting]
            file.write(lock)
    return labelled, matched


def _check_first_sight(
    context: Context, file: LockFile, source: SourceIndex, choices: Sequence[Choice]
) -> None:
    """Raises if the source's numbering changed under a user's edits, and there is no lock file.

    It checks the edits and selections that the last build used, if episodes have been renumbered or
    have changed rate since. A lock file would have said which recordings and steps they meant.
    """
    published = None if file.path.exists() else context.output.published()
    earlier = [choice for choice in choices if published and _was_built_with(published, choice)]
    if not published or not earlier:
        return
    if was_renumbered_since(context.output, published, source):
        change = "the source has lost or renumbered episodes since the last build"
    elif rate := _other_rate(published, earlier):
        change = f"the last build had {published.fps:g} steps a second and this has {rate:g}"
    else:
        return
    raise RobodataError(
        f"{change}, and there is no {file.path} to say which recordings and steps `edits`, "
        "`tags_file` and `episodes` were meant for. Check them by hand, and run "
        f"`robodata relock {context.name} --as-written`."
    )


def _other_rate(published: Manifest, choices: Sequence[Choice]) -> float | None:
    """Returns a ROS bag's fps if it changed since the last build and an edit names its steps.

    The edit's step numbers would then refer to other times. Otherwise returns None.
    """
    if any({"resample", "python"} & {*step} for step in published.transforms):
        return None  # the published rate may be the transform's
    cut = (choice.episode for choice in choices if choice.episode and choice.edit.step_ranges)
    rates = (bag.fps for bag in cut if isinstance(bag.step_reader, InterleavedReader))
    return next((rate for rate in rates if rate != published.fps), None)


def _was_built_with(published: Manifest, choice: Choice) -> bool:
    """Tells whether the published dataset version was built with this episode edit or selection."""
    if choice.setting == "tags_file":
        return bool(published.settings.get("has_tags_file"))
    if choice.setting != "edits":
        return choice.key in map(str, published.settings["episodes"].get(choice.setting) or ())
    number = choice.episode.number if choice.episode else choice.key
    return published.curation.edits.get(str(number)) == choice.edit.record()
