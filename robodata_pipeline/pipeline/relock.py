"""Rewrites a dataset's edits and selection so that they name their recordings again."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from robodata_pipeline.config.document import read_bounded
from robodata_pipeline.config.editing import save_users_file, scalar, with_setting
from robodata_pipeline.config.edits import Edit, Edits, parse_edits, read_edits
from robodata_pipeline.config.edits_writer import as_yaml
from robodata_pipeline.config.project import Project, load_project
from robodata_pipeline.config.splicing import spliced, with_key, with_names, without_key
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.ingest.choices import Choice, Comparison, Stray, choices_in, stray_error
from robodata_pipeline.ingest.choosing import identifier_for
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import list_source, steps_only
from robodata_pipeline.ingest.tags_file import read_tags_file
from robodata_pipeline.pipeline.build import open_build
from robodata_pipeline.sources.remote.opening import Wanted
from robodata_pipeline.storage.apart import check_apart


def relock_choices(
    project: Project, name: str, progress: Progress, *, remove_lost: bool, as_written: bool
) -> list[Stray]:
    """Updates a user's edits and selections after the source's episodes were renumbered.

    Returns those that changed. With `as_written`, the user's files are taken to be right, and only
    the lock file is updated to the recordings that they now refer to.
    """
    file = project.lock_file(name)
    with open_build(project, name, progress) as build, about(name), file.changing(progress):
        config = build.context.config
        # Any episode may be the one that is looked for. What is not fetched, the next build locks.
        wanted = Wanted(lambda _: (), are_few=True) if as_written else Wanted(steps_only)
        source = list_source(build.context, wanted)
        identifier = identifier_for(build.context, source)
        edits = read_edits(config.edits) if config.edits else None
        tagged = read_tags_file(config.tags_file) if config.tags_file else []
        choices, strays = choices_in(source, config.episodes, edits, tagged), []
        if not as_written:
            if choices and not file.path.exists():
                raise RobodataError(
                    f"{file.path} does not exist, so nothing can follow. --as-written starts it."
                )
            strays = Comparison(choices, file.read(), identifier).strays
            is_left_to_user = any(stray.foreign_file for stray in strays)
            if is_left_to_user or not (remove_lost or all(stray.now for stray in strays)):
                raise stray_error(name, strays)
            _check_no_collision(name, choices, strays)
            _rewrite(project, build.context, source, edits, strays)
            edits = read_edits(config.edits) if config.edits else None
            selection = load_project(project.file).dataset(name).episodes
            choices = choices_in(source, selection, edits, tagged)
        file.write(Comparison(choices, [], identifier).lock)
    return strays


def _check_no_collision(name: str, choices: Sequence[Choice], strays: Sequence[Stray]) -> None:
    """Raises if renumbering episodes would leave one with two edits, or listed twice.

    Listed twice means twice in the same setting, such as `exclude`.
    """
    moving = {stray.choice[:2] for stray in strays}
    staying = {
        (choice.setting, choice.episode.number)
        for choice in choices
        if choice.episode and choice[:2] not in moving
    }
    if blocked := [s for s in strays if s.now and (s.choice.setting, s.now.number) in staying]:
        raise RobodataError(
            f"choices would move onto an episode that has one already ({some_of(blocked, 3)}). "
            "Take the newer ones out for now. Or correct all by hand, and run "
            f"`robodata relock {name} --as-written`."
        )


def _rewrite(
    project: Project,
    context: Context,
    source: SourceIndex,
    edits: Edits | None,
    strays: Sequence[Stray],
) -> None:
    """Writes renumbered episodes into the edits file and datasets.yaml: into both, or neither."""
    names = {episode.name for episode in source.episodes}
    moves: dict[str, dict[str, str | None]] = {"edits": {}, "include": {}, "exclude": {}}
    for stray in strays:
        key, new_key = stray.choice.key, None
        if stray.now:  # a number stays a number, unless it would be taken for a name
            number = str(stray.now.number)
            is_number = key.isdecimal() and not source.numbers_shift and number not in names
            new_key = number if is_number else stray.now.name
        moves[stray.choice.setting][key] = new_key

    changed: dict[Path, bytes] = {}
    if edits and moves["edits"]:
        retimed = {s.choice.key: s.edit for s in strays if s.edit and s.edit != s.choice.edit}
        changed[edits.document.file] = _moved_edits(edits, moves["edits"], retimed)
    for setting in filter(moves.get, ("include", "exclude")):
        items = map(str, getattr(context.config.episodes, setting))
        moved = filter(None, (moves[setting].get(item, item) for item in items))
        content = changed.get(project.file) or read_bounded(project.file)
        value = f"[{', '.join(map(scalar, moved))}]"
        changed[project.file] = with_setting(
            content, project.file, context.name, ["episodes", setting], value
        )
    check_apart(project.sources, *changed)
    for file, content in changed.items():
        save_users_file(file, content)


def _moved_edits(
    edits: Edits, moves: Mapping[str, str | None], retimed: Mapping[str, Edit]
) -> bytes:
    """Returns the new content of the edits file after the source's episodes were renumbered.

    Edits get their new episode and step numbers. Those whose recording is gone are removed.
    """
    file, wanted = edits.document.file, {}
    for key, edit in edits.by_episode.items():
        if (new_key := moves.get(key, key)) and edit.record():
            wanted[new_key] = retimed.get(key, edit)
    # An empty edit has no recording to follow, but its key may be in the way.
    in_the_way = [key for key in edits.by_episode if key in wanted and key not in moves]
    removed = [key for key in moves if not moves[key]]
    removed += [key for key in in_the_way if not edits.by_episode[key].record()]

    def change(text: str) -> str:
        for key, edit in retimed.items():
            before = edits.by_episode[key].model_dump(mode="json")
            for setting, value in edit.model_dump(mode="json").items():
                if value != before[setting]:
                    text = with_key(text, ["episodes", scalar(key), setting], as_yaml(value), 2)
        for key in removed:
            text = without_key(text, ["episodes", scalar(key)])
        return with_names(text, "episodes", {key: scalar(new) for key, new in moves.items() if new})

    def is_right(content: bytes) -> bool:
        written = parse_edits(content, file).by_episode
        return wanted == {key: edit for key, edit in written.items() if edit.record()}

    remedy = "It may use an anchor. Change its keys by hand, as the build lists them."
    return spliced(file, read_bounded(file), change, is_right, remedy)
