"""Makes everything in a version but its shards: the manifest and the files beside it."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

from robodata_pipeline.config.dataset import FORMAT_OPTIONS, DatasetConfig
from robodata_pipeline.format.digests import DIGESTS
from robodata_pipeline.format.manifest import (
    EPISODES,
    FORMAT_VERSION,
    POSES_FORMAT_VERSION,
    VIDEO_FORMAT_VERSION,
    Manifest,
    Preparation,
    Validation,
    json_bytes,
)
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.columns import unpacked_columns
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.info import largest_ages
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.shards.digests import episode_digests
from robodata_pipeline.shards.plan import ShardPlan
from robodata_pipeline.stats.stage import Statistics

SideFiles = Mapping[str, Iterable[bytes]]  # by name, the content in pieces

_LINES_AT_ONCE = 4096

# The settings that shape the output as they stand. Paths stay out: a source may move.
RECORDED = {
    "image",
    "prompts",
    "paraphrases",
    "tags",
    "where",
    "columns",
    "validation_fraction",
    "validation_seed",
    "chunk",
    "max_samples",
    "shuffle",
    "seed",
    "embodiment_id",
    "missing_camera",
}


def reading_keys(config: DatasetConfig) -> set[str]:
    """Returns the names of the settings for reading a source, such as `fps`.

    manifest.json records their values. Settings that hold a path are left out.
    """
    keys = {*FORMAT_OPTIONS, "orientation", "swap_red_blue", "depth_unit", "fps"}
    return {key for key in keys if not isinstance(getattr(config, key), Path)}


def draft_manifest(
    context: Context, catalog: Catalog, stats: Statistics, plan: ShardPlan, warnings: Sequence[str]
) -> Manifest:
    """Returns a dataset's manifest.json, as yet without its version ID and file checksums."""
    config, source = context.config, catalog.source
    cameras = [None if index is None else source.cameras[index].key for index in catalog.slots]
    depth = [source.cameras[index].key for index in catalog.depth]
    groups = {split: plan.of_split(split) for split in ("train", "validation")}
    sizes = {split: [group.samples for group in some] for split, some in groups.items()}
    shards = {split: [n for group in some for n in group.names] for split, some in groups.items()}
    state_width, action_width = catalog.widths
    is_video = config.shards == "video"
    selection, fps = config.episodes, catalog.fps
    recorded = config.model_dump(mode="json", include=RECORDED)
    settings = {
        "format": source.format,
        "state": source.state.keys,
        "action": source.action.keys,
        "cameras": cameras,
        "depth": depth,
        "episodes": {
            "include": selection.include and _in_order(selection.include),
            "exclude": _in_order(selection.exclude),
            "failed": selection.failed or "drop",
        },
        "normalization": {"method": stats.normalization.method, "stats": stats.normalization.stats},
        **{key: value for key, value in recorded.items() if value is not None},
        **({"has_tags_file": True} if config.tags_file else {}),
        **config.model_dump(mode="json", include=reading_keys(config), exclude_none=True),
    }
    carried_over: dict[str, Any] = {
        f"source_{key}" if key in Manifest.model_fields else key: value
        for key, value in source.carried_over.items()
    }
    jpeg_format = POSES_FORMAT_VERSION if stats.normalization.action_form.poses else FORMAT_VERSION
    return Manifest(
        format_version=VIDEO_FORMAT_VERSION if is_video else jpeg_format,
        name=context.name,
        version="",
        samples=sum(sizes["train"]),
        episodes=len(catalog.train),
        chunk=config.chunk,
        embodiment_id=config.embodiment_id,
        fps=int(fps) if fps and fps.is_integer() else fps,
        transforms=config.transform_records(),
        origin=source.origin,
        state_dim=state_width,
        action_dim=action_width,
        state_names=source.state.names_for(state_width),
        action_names=source.action.names_for(action_width),
        cameras=cameras,
        image_sizes=[_image_size(catalog, at) if config.shards else None for at in catalog.slots],
        depth=depth,
        depth_sizes=[_image_size(catalog, at) if config.shards else None for at in catalog.depth],
        image_preparation={
            source.cameras[at].key: _preparation(catalog, at)
            for at in catalog.cameras + catalog.depth
        },
        wrist_cameras=[
            source.cameras[at].key for at in catalog.cameras if source.cameras[at].is_on_arm
        ],
        left_out_cameras=dict(source.left_out),
        columns=catalog.sample_columns,
        left_out_columns=unpacked_columns(source, config.columns),
        tasks=catalog.tasks,
        total_seconds=_total_seconds(catalog),
        trimmed_steps=sum(episode.info.all_trimmed for episode in catalog.episodes),
        largest_ages=largest_ages(episode.info for episode in catalog.episodes),
        skipped=catalog.skipped,
        failed_episodes=catalog.failed,
        dropped_episodes=catalog.dropped,
        curation=catalog.curation,
        warnings=[*catalog.warnings, *warnings, *stats.warnings],
        settings=settings,
        normalization=stats.normalization,
        norm_stats=stats.applied,
        shards=shards["train"],
        validation=Validation(
            samples=sum(sizes["validation"]),
            episodes=len(catalog.validation),
            shards=shards["validation"],
        ),
        shuffle_groups=sizes if config.shuffle == "groups" and not is_video else {},
        shard_keys=plan.keys,
        shard_info={},
        file_info={},
        **carried_over,
    )


def side_files(config: DatasetConfig, catalog: Catalog, stats: Statistics) -> SideFiles:
    """Returns the content of stats.json, tasks.json and the other files beside the shards."""
    whole = {
        "tasks.json": json_bytes(catalog.tasks),
        "stats.json": json_bytes(stats.measured.table),
        **stats.trainer_files,
    }
    return {
        **{name: [content] for name, content in whole.items()},
        EPISODES: _EpisodeLines(catalog),
        DIGESTS: [episode_digests(config, catalog)],
    }


@dataclass(frozen=True)
class _EpisodeLines:
    """The content of episodes.jsonl, made anew each time that it is read, as it may be large."""

    catalog: Catalog

    def __iter__(self) -> Iterator[bytes]:
        held_out = {accepted.number for accepted in self.catalog.validation}
        ordered = sorted(self.catalog.episodes, key=lambda accepted: accepted.number)
        for first in range(0, len(ordered), _LINES_AT_ONCE):
            yield b"".join(
                _episode_line(accepted, "validation" if accepted.number in held_out else "train")
                for accepted in ordered[first : first + _LINES_AT_ONCE]
            )


def _episode_line(accepted: Accepted, split: str) -> bytes:
    record = {
        "episode": accepted.number,
        "source": accepted.episode.name,
        "split": split,
        "length": accepted.info.steps,
        "trimmed": accepted.info.all_trimmed,
        **({"trimmed_start": start} if (start := accepted.info.trimmed_start) else {}),
        "tasks": list(dict.fromkeys(accepted.tasks.values())),
        "files": accepted.episode.paths(),
        **({"tags": accepted.info.tags} if accepted.info.tags else {}),
        **({"source_steps": accepted.source_ranges} if accepted.transformed else {}),
        **({"sample_steps": accepted.sample_ranges} if accepted.sample_ranges else {}),
    }
    return f"{json.dumps(record)}\n".encode()


def _total_seconds(catalog: Catalog) -> float | None:
    """Adds up how long a dataset's episodes last, or returns None if any has no known rate."""
    total = math.fsum(each.info.steps / (each.fps or math.nan) for each in catalog.episodes)
    return None if math.isnan(total) else round(total, 3)


def _in_order(chosen: tuple[int | str, ...]) -> list[int | str]:
    return sorted(set(chosen), key=lambda item: (isinstance(item, str), item))


def _preparation(catalog: Catalog, at: int) -> Preparation:
    """Returns the manifest's record of how a camera's frames were turned, cropped and encoded."""
    camera, infos = catalog.source.cameras[at], (accepted.info for accepted in catalog.episodes)
    subsampling = mode([info.subsampling[at] for info in infos if info.images[at]] or [0])
    upright = {False: "stored", True: "flip", None: None}[camera.upside_down]
    orientation = upright if camera.orientation == "upright" else camera.orientation
    return Preparation(
        orientation=orientation,
        crop=camera.crop,
        frame_size=camera.frame_size,
        subsampling=subsampling or None,
    )


def _image_size(catalog: Catalog, camera: int | None) -> tuple[int, int] | None:
    """Returns the height and width of a camera's packed images, or None if they vary."""
    if camera is None:  # so that the loader's black image stacks with the others
        return _image_size(catalog, catalog.cameras[0]) if catalog.cameras else None
    infos = [episode.info for episode in catalog.episodes]
    sizes = {(h, w) for info in infos for h, w in info.image_sizes[camera]}
    placeholders = filter(None, (info.placeholders[camera] for info in infos))
    sizes = sizes or {(h, w) for h, w in placeholders}
    return sizes.pop() if len(sizes) == 1 else None
