"""`robodata add` shows what a dataset holds, and writes an entry that builds it."""

import os
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robodata_pipeline.api.settings import dataset_name
from robodata_pipeline.cli.flags import settings_from_flags
from robodata_pipeline.cli.terminal import TerminalProgress, say, say_table, short, warn, warn_of
from robodata_pipeline.config.dataset import FORMAT_OPTIONS, DatasetConfig, EpisodeSelection
from robodata_pipeline.config.editing import append_entry, load_or_start, scalar
from robodata_pipeline.config.names import check_name
from robodata_pipeline.core.errors import RobodataError, about, counted, human_bytes, some_of
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, Vector
from robodata_pipeline.ingest.columns import unpacked_columns
from robodata_pipeline.ingest.selection import label
from robodata_pipeline.ingest.validation import doubt_about_failures, fraction_that_allows
from robodata_pipeline.pipeline.build import open_flat_build
from robodata_pipeline.pipeline.trial import Trial, try_source
from robodata_pipeline.review.colours import draw_both_readings
from robodata_pipeline.review.summary import age_of
from robodata_pipeline.sources.detection import pattern_of_datasets
from robodata_pipeline.sources.remote.opening import Wanted, fetch_source
from robodata_pipeline.sources.remote.version_tag import version_tag_warnings
from robodata_pipeline.sources.resolver.camera_settings import keys_by_slot
from robodata_pipeline.sources.resolver.columns import HOLDS_IMAGES
from robodata_pipeline.sources.resolver.slots import CamerasDiffer
from robodata_pipeline.storage.local import LocalFolder

MOST_EPISODES_LISTED = 100
REMOTE_EPISODES_TRIED = 3


def add_dataset(config_file: Path, path: str, name: str | None, flags: Mapping[str, Any]) -> None:
    """Test-reads a recording, prints what it holds, and adds it to datasets.yaml.

    `flags` are the user's command-line options, which become the new entry's settings.
    """
    project = load_or_start(config_file)
    name = dataset_name(path) if name is None else check_name(name)
    if name.lower() in map(str.lower, project.entries):
        raise RobodataError(
            f"{short(config_file)} already has '{name}'. Choose another with --name."
        )

    # Any format's option says that the user means the folder itself.
    if not flags.keys() & {"format", *FORMAT_OPTIONS} - {"pool_by", "pool_units"}:
        path = str(pattern_of_datasets(Path(path)) or path)
    cameras_differ = None
    with about(name):
        config = settings_from_flags(
            config_file, path=path, **{**project.reading_defaults, **flags}
        )
        try:
            source = _open(name, config)
        except CamerasDiffer as error:
            cameras_differ, config = error, config.model_copy(update={"cameras": ()})
            source = _open(name, config)
            # Those are the cameras, which the user has yet to choose.
            left_out = {k: why for k, why in source.left_out_columns.items() if why != HOLDS_IMAGES}
            source = replace(source, left_out_columns=left_out)
    all_failed = all(episode.failed for episode in source.episodes)
    trial = _try(name, config, source, all_failed)
    _describe(name, config, source, trial)
    if config.url and source.format == "lerobot":
        warn_of(name, version_tag_warnings(config.url, config.path))

    written = config.url or os.path.abspath(path).removeprefix(f"{config_file.parent}/")
    hint = "  # a name in braces, in place of a *, becomes a tag" if source.is_collection else ""
    lines = [f"path: {scalar(str(written))}{hint}"]
    if source.is_interleaved:  # so that a later recording with other topics changes no choice
        flags = {**dict.fromkeys(("state", "action", "cameras")), **flags}
    lines += _flag_lines(config, source, {**flags, **config.format_options}) + _episode_lines(
        name, source, trial, flags
    )
    if trial.image_size:
        lines.append(f"image: {{size: {list(trial.image_size)}}}  # its images differ in size")
    elif source.cameras:
        lines.append("# image: {size: [224, 224]}  # height, width; without it, the source's size")
    if source.cameras and "shards" not in flags:
        lines.append("# shards: video  # H.264, in place of a JPEG for each sample")
    lines.append("# exports: [lerobot]  # to train with lerobot-train, openpi or GR00T")

    # What only the user can decide stays a comment, so that the build stops until they have.
    to_decide = []
    if cameras_differ:
        lines.append("# cameras: {top: [top, cam_high], wrist: wrist}  # the sources' differ")
        to_decide.append(str(cameras_differ).replace("the", "The", 1).replace("\n", "\n  "))
    if all_failed:
        lines.append("# episodes: {failed: keep}  # the source marks every episode as failed")
        to_decide.append("Every episode is marked as failed. To train on them, set `failed: keep`.")
    elif doubt := doubt_about_failures(source, config, len(trial.failed), len(source.episodes)):
        lines.append("# episodes: {failed: drop}  # or keep: most episodes never set the flag")
        to_decide.append(doubt)
    unknown = [camera.key for camera in source.cameras if camera.swap_red_blue is None]
    picture = config_file.with_name(f"{name}-colours.png")
    if unknown:
        lines.append(f"# swap_red_blue: true  # or false: see {picture.name}")
        to_decide.append(
            f"No file says whether red and blue are swapped. Look at {short(picture)}, and set "
            "`swap_red_blue` to the reading that is right."
        )
    append_entry(config_file, name, lines)
    if unknown:
        LocalFolder(picture.parent).write(picture.name, draw_both_readings(trial.frames))
    if to_decide:
        say(f"Added to {short(config_file)}, but the build stops until you decide there:")
        say("\n".join(f"  {line}" for line in to_decide))
        say("Then:")
    else:
        say(f"Added to {short(config_file)}. Next:")
    say(f"  robodata review {name}  # watch its episodes, and mark, trim or reword them")
    say(f"  robodata build {name}   # write the dataset, and print how to train on it")


def _open(name: str, config: DatasetConfig) -> SourceIndex:
    return fetch_source(config, Wanted(_first_few, are_few=True), TerminalProgress(name))


def _first_few(episodes: Sequence[EpisodeRef]) -> list[EpisodeRef]:
    """Picks the first few episodes of a remote dataset to test-read, skipping failed ones.

    Consecutive episodes often lie in the same files, which keeps the download small.
    """
    return [episode for episode in episodes if not episode.failed][:REMOTE_EPISODES_TRIED]


def _try(name: str, config: DatasetConfig, source: SourceIndex, all_failed: bool) -> Trial:
    """Reads a sample of a dataset's episodes, and returns their widths, tasks and faults."""
    if all_failed:  # they are all that there is to show
        config = config.model_copy(update={"episodes": EpisodeSelection(failed="keep")})
        source = _open(name, config)
    if config.url:
        failed = [episode for episode in source.episodes if episode.failed]
        source = replace(source, episodes=[*_first_few(source.episodes), *failed])
    with (
        tempfile.TemporaryDirectory(prefix="robodata-") as scratch,
        open_flat_build(name, config, Path(scratch), None, TerminalProgress(name)) as build,
        about(name),
    ):
        return try_source(build.context, source)


def _left_out_columns(source: SourceIndex, config: DatasetConfig) -> Iterator[tuple[str, str]]:
    """Yields a table row for each column that the samples will not include, with the reason."""
    reasons = unpacked_columns(source, config.columns)
    readable = [key for key in reasons if key not in source.left_out_columns]
    texts = [f"{key} {reason}" for key, reason in reasons.items() if key not in readable]
    if readable:
        remedy = "`columns` packs them, and `state` and `action` choose among those of numbers"
        texts.insert(0, f"{', '.join(readable)}. {remedy}")
    for text in texts:
        first, *rest = textwrap.wrap(text, 86, break_long_words=False, break_on_hyphens=False)
        yield from [("left out", first), *(("", line) for line in rest)]


def _disk_rows(trial: Trial, episodes: int) -> list[tuple[str, str]]:
    """Returns table rows with the estimated size of JPEG and of video shards, and how to choose."""
    jpeg, video = (
        "about {} of shards and {} of cache".format(*(human_bytes(episodes * size) for size in use))
        for use in (trial.as_jpeg, trial.as_video)
    )
    return [
        ("as JPEG", f"{jpeg}. The default: each sample stands alone"),
        ("as video", f"{video}. If disk matters, set `shards: video`"),
    ]


def _describe(name: str, config: DatasetConfig, source: SourceIndex, trial: Trial) -> None:
    """Prints what a newly added dataset holds, what is left out, and any warnings about it."""
    state, action = map(_describe_vector, (source.state, source.action), trial.widths)
    rows = [("state", state), ("action", action)]
    for member, keys in zip(("cam", "depth"), keys_by_slot(source, config).values(), strict=True):
        rows += [(f"{member}{index}", key or "empty") for index, key in enumerate(keys)]
    if config.columns:
        rows.append(("columns", ", ".join(config.columns)))
    if trial.instructions:
        rows.append(("tasks", some_of([repr(text) for text in trial.instructions], 3)))
    rows += [("left out", f"'{key}' {reason}") for key, reason in source.left_out.items()]
    rows += _left_out_columns(source, config)
    labels = {episode.number: label(episode) for episode in source.episodes}
    if trial.failed:
        failed = some_of([labels[number] for number in trial.failed], 3)
        rows.append(("left out", f"{len(trial.failed):,} marked as failed: {failed}"))
    unchecked = len(source.episodes) - len({*trial.faults, *trial.failed, *trial.checked})
    if unchecked:
        rows.append(("checked", f"{len(trial.checked):,} in full; the build checks the others"))
    members = {episode.member for episode in source.episodes}
    of = f" from {counted(len(members), 'source')}" if source.is_collection else ""
    say(f"{name}: {source.format}, {counted(len(source.episodes), 'episode')}{of}", bold=True)
    if source.overview:
        say_table(source.overview)
        say("")
    if source.is_interleaved:
        rows.append(("steps", f"{source.episodes[0].fps:g} a second; `fps` sets another rate"))
        rows += [("", age_of(topic, age)) for topic, age in trial.ages.items()]
    if source.cameras:
        rows += _disk_rows(trial, len(source.episodes) - len({*trial.faults, *trial.failed}))
    say_table(rows)

    shown = tuple(f"'{key}' " for key in source.left_out)
    warn_of(
        name,
        [note for note in (*source.warnings, *trial.warnings) if not note.startswith(shown)],
        None,
    )
    warn_of(
        name, [f"{labels[number]} is bad: {fault}" for number, fault in trial.faults.items()], 5
    )


def _flag_lines(config: DatasetConfig, source: SourceIndex, flags: Mapping[str, Any]) -> list[str]:
    """Turns the command-line options of `robodata add` into lines for datasets.yaml.

    State, action and camera keys that the user shortened are written out in full.
    """
    in_full: dict[str, Sequence[str | None]] = {
        "state": source.state.keys,
        "action": source.action.keys,
        "columns": config.columns,
        **keys_by_slot(source, config),
    }
    return [
        f"{key}: {_listed(in_full[key]) if key in in_full else scalar(_text(value))}"
        for key, value in flags.items()
        if key != "failed"
    ]


def _episode_lines(
    name: str, source: SourceIndex, trial: Trial, flags: Mapping[str, Any]
) -> list[str]:
    """Returns the datasets.yaml lines that leave out bad episodes: by name, unless many."""
    settings, lines, comment = [f"failed: {flags['failed']}"] if "failed" in flags else [], [], ""
    if trial.faults:
        failed = set(trial.failed)
        meant = [episode for episode in source.episodes if episode.number not in failed]
        bad, good = (
            [e for e in meant if (e.number in trial.faults) == side] for side in (True, False)
        )
        setting, chosen = ("include", good) if len(good) < len(bad) else ("exclude", bad)
        comment = f"  # {len(bad):,} of {len(meant):,} were bad or incomplete"
        if len(chosen) <= MOST_EPISODES_LISTED:
            names = [
                episode.name if source.numbers_shift else str(episode.number) for episode in chosen
            ]
            settings.append(f"{setting}: {_listed(names)}")
            remedy = "episodes"
        else:
            lines.append(f"max_bad_fraction: {fraction_that_allows(len(bad), len(meant))}{comment}")
            remedy, comment = "max_bad_fraction", ""
        warn(
            f"{name}: the entry leaves out {len(bad):,} of {counted(len(meant), 'episode')}. Once "
            f"they are mended or fetched, take `{remedy}` out of it"
        )
    if settings:
        lines.append(f"episodes: {{{', '.join(settings)}}}{comment}")
    return lines


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _listed(items: Sequence[str | None]) -> str:
    return f"[{', '.join('null' if item is None else scalar(item) for item in items)}]"


def _describe_vector(vector: Vector, width: int) -> str:
    return f"{' + '.join(vector.keys)} ({counted(width, 'dimension')})"
