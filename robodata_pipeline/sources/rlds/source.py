"""Lists one split of a TFDS folder as episodes."""

import glob
from collections.abc import Iterator, Mapping
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import BadEpisode, RobodataError, counted, did_you_mean, some_of
from robodata_pipeline.core.identity import is_signal
from robodata_pipeline.core.source import EpisodeRef, SourceIndex
from robodata_pipeline.media.tfrecord.framing import record_offsets
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.cameras import choose_with_levels
from robodata_pipeline.sources.keys import choose_vectors, in_full
from robodata_pipeline.sources.labels import INSTRUCTIONS, TASKS
from robodata_pipeline.sources.metadata import read_json, reading
from robodata_pipeline.sources.rlds import Rlds
from robodata_pipeline.sources.rlds.features import Leaf, read_leaves
from robodata_pipeline.sources.rlds.images import find_images
from robodata_pipeline.sources.rlds.readers import InRecord, RecordImages, RecordSteps
from robodata_pipeline.sources.tracks import InOrder
from robodata_pipeline.sources.walk import spread
from robodata_pipeline.storage.fingerprints import signature_of

INFO = "dataset_info.json"

_STATE = [("observation/state",), ("observation/proprio",), ("observation/robot_state",)]
_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def open_source(config: DatasetConfig, options: Rlds) -> SourceIndex:
    root = _version_folder(config.path)
    leaves, warnings = read_leaves(root), list[str]()
    shards, other_splits = _shards(root, options.split or "train", warnings)
    of_steps = {key: leaf for key, leaf in leaves.items() if leaf.prefix}
    numeric = {key: (leaf.dtype, leaf.shape) for key, leaf in of_steps.items() if leaf.is_numeric}
    state, action = choose_vectors(config, numeric, _STATE, [("action",), ("actions",)])
    warnings += [
        f"the split '{name}' ({counted(count, 'episode')}) is left out; `split` chooses one"
        for name, count in other_splits.items()
        if not options.split
    ]
    # The last state is valid, and `action: next_state` drops that step itself.
    drops_last = options.last_step != "keep" and config.action != (NEXT_STATE,)
    drops = drops_last, config.episodes.failed != "keep"
    signals = tuple(leaves[key] for key in numeric if is_signal(*numeric[key]))
    vectors = [tuple(leaves[key] for key in vector.keys) for vector in (state, action)]
    instruction = _instruction(leaves, options.instruction)
    signatures = {file: signature_of(root, file) for file in shards}
    records = [
        (file, position, offset, fault)
        for file, declared in shards.items()
        for position, (offset, fault) in enumerate(_records(root, file, declared))
    ]

    sound = spread([InRecord(file, offset) for file, _, offset, fault in records if not fault])
    taken = (*vectors[0], *vectors[1], instruction)
    others = [leaf for leaf in leaves.values() if leaf not in taken]
    found = find_images(root, others, sound if config.wants_images else ())
    images = {leaf.key: leaf for leaf in found}

    def sampled(key: str) -> list[RecordImages]:
        has_range = images[key].kind == "tensor" and images[key].dtype != "uint8"
        return [RecordImages(one.file, one.offset, images[key]) for one in sound if has_range]

    judged = {leaf.key: why for leaf, why in found.items()}
    choice, levels = choose_with_levels(config.cameras, judged, root, sampled, depth=config.depth)

    episodes: list[EpisodeRef] = []
    for file, position, offset, fault in records:
        streams = (RecordImages(file, offset, images[key], levels.get(key)) for key in choice.keys)
        episodes.append(
            EpisodeRef(
                number=len(episodes),
                name=f"{file}#{position}",
                step_reader=RecordSteps(
                    file, offset, vectors[0], vectors[1], instruction, *drops, signals
                ),
                part=0,
                tracks=tuple(InOrder(stream, f"its '{stream.leaf.key}'") for stream in streams),
                tasks={},
                fault=fault,
            )
        )
    return SourceIndex(
        "rlds",
        root,
        episodes,
        state,
        action,
        choice.cameras,
        {},
        (*choice.warnings, *warnings),
        left_out=choice.left_out,
        left_out_columns=dict.fromkeys(
            [key for key, leaf in of_steps.items() if leaf != instruction], "is not read"
        ),
        listed_from=signatures,
    )


def _version_folder(path: Path) -> Path:
    found = sorted(file.parent for depth in range(3) for file in path.glob("*/" * depth + INFO))
    if not found:
        raise RobodataError(f"{path} holds no {INFO}. Give the folder of a TFDS dataset.")
    if len(found) > 1 and path not in found:
        raise RobodataError(f"it holds several TFDS datasets. Give one of: {some_of(found)}.")
    return found[0]


def _shards(root: Path, name: str, warnings: list[str]) -> tuple[dict[str, int], dict[str, int]]:
    """The episodes that are declared for each file of a split, and for each other split."""
    with reading(INFO):
        info = read_json(root / INFO)
        if info.get("fileFormat", "tfrecord") != "tfrecord":
            raise RobodataError(f"its files are {info['fileFormat']}. Prepare it as tfrecord.")
        splits = {split["name"]: split for split in info["splits"]}
        if name not in splits:
            raise RobodataError(
                f"it has no split '{name}'. Set `split` to one of: {', '.join(splits)}."
            )
        lengths = [int(length) for length in splits[name]["shardLengths"]]
        if sum(map(abs, lengths)) > limits.EPISODES:
            raise ValueError(f"it declares over {limits.EPISODES:,} episodes, the limit")
        template = splits[name].get("filepathTemplate", _USUAL_TEMPLATE)
        dataset = _name_on_disk(root, info["name"], name) if template == _USUAL_TEMPLATE else None
        if dataset:
            warnings.append(
                f"{INFO} names it '{info['name']}', but its files are named '{dataset}'"
            )
        shards = {}
        for index, length in enumerate(lengths):
            file = template
            for field, value in {
                "DATASET": dataset or info["name"],
                "SPLIT": name,
                "FILEFORMAT": "tfrecord",
                "SHARD_X_OF_Y": f"{index:05d}-of-{len(lengths):05d}",
                "SHARD_INDEX": f"{index:05d}",
                "NUM_SHARDS": f"{len(lengths):05d}",
            }.items():
                file = file.replace(f"{{{field}}}", value)
            if file.startswith("/") or ".." in file.split("/") or "\0" in file or file in shards:
                raise ValueError(f"{file!r} is no file of its own in the dataset")
            shards[file] = length
        others = {one: sum(map(int, splits[one].get("shardLengths", ()))) for one in splits}
        del others[name]
        return shards, others


def _name_on_disk(root: Path, declared: str, split: str) -> str | None:
    """The one name that a split's files have, if it is not the declared one."""
    ending = f"-{split}.tfrecord-"
    names = {one.name.rpartition(ending)[0] for one in root.glob(f"[!.]*{glob.escape(ending)}*")}
    return names.pop() if len(names) == 1 and declared not in names else None


def _records(root: Path, file: str, declared: int) -> Iterator[tuple[int, str | None]]:
    """Each record's offset. Those that are declared but cannot be found come with the reason."""
    found = 0
    try:
        for offset in record_offsets(root / file):
            found += 1
            yield offset, None
        lost, cause = declared - found, f"is truncated: it holds {found:,} of {declared:,} episodes"
    except FileNotFoundError:
        lost, cause = declared, "is missing"
    except BadEpisode as fault:
        lost, cause = max(declared - found, 1), str(fault)
    yield from [(0, f"{file} {cause}")] * lost


def _instruction(leaves: Mapping[str, Leaf], chosen: str | None) -> Leaf | None:
    texts = {key: leaf for key, leaf in leaves.items() if leaf.is_text}
    if chosen and in_full(chosen, texts) not in texts:
        hint = did_you_mean(chosen, texts) or f" Its text keys are: {', '.join(texts) or 'none'}."
        raise RobodataError(
            f"`instruction` names '{chosen}', which is no text of the source.{hint}"
        )
    if chosen:
        return texts[in_full(chosen, texts)]
    # A step's text outranks the episode's, since it can change on the way.
    of_steps = [key for key, leaf in texts.items() if leaf.prefix]
    for names in (INSTRUCTIONS, TASKS):
        for known in (of_steps, list(texts)):
            if found := [key for name in names if (key := in_full(name, known)) in known]:
                return texts[found[0]]
    return None
