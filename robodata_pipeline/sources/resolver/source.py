"""Makes a source's index from its description and the dataset's entry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.cameras import CameraTrack
from robodata_pipeline.core.columns import Tag
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.description import (
    SUCCESS_TAG,
    Description,
    Keys,
    ListedEpisode,
    Selection,
)
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.resolver import columns
from robodata_pipeline.sources.resolver.cameras import choose_cameras
from robodata_pipeline.sources.resolver.keys import choose_keys
from robodata_pipeline.sources.resolver.steps import InterleavedSteps, Recipe, StepsFromRows
from robodata_pipeline.sources.resolver.success import Outcomes, find_unsolved


def resolve(
    description: Description,
    config: DatasetConfig,
    outcomes: Outcomes,
    episodes: Sequence[ListedEpisode],
) -> SourceIndex:
    """Returns an index of a source's episodes, with the configured columns and cameras."""
    state, action = description.spell_out(config.state or (), config.action or (), config.columns)
    config = config.model_copy(update={"state": state or None, "action": action or None})
    offered = columns.offered_columns(description, config)
    numeric = {key: column for key, column in offered.items() if not column.is_text}
    state, action = choose_keys(
        config, numeric, description.usual_state, description.usual_action, description.hint
    )
    instruction = columns.find_instruction(description, config.format_options.get("instruction"))
    clock = columns.find_clock(description, numeric)

    readable, left_out_columns = columns.split_readable(description, offered, state + action)
    chosen = config.columns
    # A function, or the `segments` of the edits file, may add the others.
    if config.edits or any("python" in named for named in config.transforms):
        chosen = tuple(key for key in chosen if key in readable)
    required = columns.find_columns(chosen, readable, left_out_columns)
    if instruction and instruction not in required:
        readable.pop(instruction, None)  # steps have it as their instruction
    carried = tuple(
        (key, readable[key]) for key in (readable if config.reads_every_column else required)
    )

    taken = {*state, *action, instruction}
    images = {
        key: found
        for key, found in description.images.items()
        if found.is_apart or key not in taken
    }
    choice, levels = choose_cameras(config, images, description.root)

    wanted = [*state, *action, *dict(carried), instruction, clock]
    keys = tuple(dict.fromkeys(key for key in wanted if key and key in description.columns))
    camera_keys = tuple(camera.key for camera in choice.cameras)
    depth_keys = tuple(camera.key for camera in choice.cameras if camera.is_depth)
    selection = Selection(keys, state, action, camera_keys, depth_keys, instruction)
    placed_fps = description.place_steps(selection)
    steps_from = InterleavedSteps if description.is_interleaved else StepsFromRows
    drops_failed = config.episodes.failed != "keep"
    recipe = Recipe(state, action, carried, required, instruction, clock, drops_failed)
    numbers, numbers_shift = _own_or_positions([episode.number for episode in episodes])
    tasks, no_tags = description.tasks or {}, dict[str, Tag]()  # shared by all episodes
    indexed = []
    for number, episode in zip(numbers, episodes, strict=True):
        tracks, fault = _tracks(description, episode, selection, levels)
        rows, part = description.reader(episode, selection)
        succeeded = outcomes.get(episode.name)
        tags = episode.tags if succeeded is None else {**episode.tags, SUCCESS_TAG: succeeded}
        indexed.append(
            EpisodeRef(
                number=number,
                name=episode.name,
                step_reader=steps_from(rows, recipe),
                part=part,
                tracks=tracks,
                tasks=tasks,
                fault=fault,
                failed=drops_failed and succeeded is False,
                stem=episode.stem,
                verbatim=episode.verbatim,
                instruction=episode.instruction,
                listed_steps=episode.length,
                listed_tasks=episode.tasks,
                fps=placed_fps or episode.fps,
                tags=tags or no_tags,
            )
        )

    measures_all = "groot" in config.stats_formats
    by_number = dict(zip(numbers, episodes, strict=True)) if measures_all else {}

    def reader_of(episode: EpisodeRef, keys: Keys) -> tuple[StepsFromRows, int]:
        rows, part = description.reader(by_number[episode.number], Selection(keys + action))
        return StepsFromRows(rows, Recipe(keys, action)), part

    state_vector = columns.vector_of("state", state, description)
    source = SourceIndex(
        format=str(config.format),
        root=description.root,
        episodes=indexed,
        state=state_vector,
        action=replace(state_vector, keys=(NEXT_STATE,)),
        cameras=choice.renamed(),
        tasks=tasks,
        warnings=(*choice.warnings, *description.warnings(selection)),
        left_out=choice.left_out,
        columns=readable,
        left_out_columns=left_out_columns,
        robot_type=description.robot_type,
        is_interleaved=description.is_interleaved,
        overview=description.overview,
        numbers_shift=numbers_shift,
        infers_failure=description.infers_failure or bool(find_unsolved(description)),
        carried_over=description.carried_over,
        listed_from=description.listed_from,
    )
    if not action:  # no statistics that the source ships are of the next state
        return source
    return replace(
        source,
        action=columns.vector_of("action", action, description),
        shipped_stats=description.shipped_stats(selection),
        prefers_shipped_stats=description.prefers_shipped_stats
        and not (config.state or config.action),
        stats_by_key=description.stats_by_key,
        float_features=description.float_features,
        reader_of=reader_of if measures_all else None,
    )


def _own_or_positions(own: Sequence[int | None]) -> tuple[list[int], bool]:
    """Returns the source's episode numbers and False, or 0, 1, 2... and True if unusable.

    They are unusable if any is missing, repeated or too large.
    """
    numbers = [number for number in own if number is not None]
    if len(set(numbers)) == len(own) and max(numbers, default=0) < limits.EPISODE_NUMBER:
        return numbers, False
    return list(range(len(own))), True


def _tracks(
    description: Description,
    episode: ListedEpisode,
    selection: Selection,
    levels: Mapping[str, Levels],
) -> tuple[tuple[CameraTrack | None, ...], str | None]:
    """Returns each camera's frames in an episode, and the error if it or a camera is unusable."""
    if episode.fault:
        return (None,) * len(selection.cameras), episode.fault
    tracks: list[CameraTrack | None] = []
    faults = []
    for key in selection.cameras:
        try:
            tracks.append(description.track(episode, key, levels.get(key)))
        except BadEpisode as fault:
            tracks.append(None)
            faults.append(str(fault))
    return tuple(tracks), "; ".join(faults) or None
