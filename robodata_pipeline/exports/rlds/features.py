"""Names and types what each episode of an RLDS export holds, and declares it in features.json."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robodata_pipeline.core.cameras import plain_name
from robodata_pipeline.core.columns import TEXT, Column, Tag
from robodata_pipeline.exports.columns import free_name, tag_types
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.media.geometry import Size

STATE, ACTION, INSTRUCTION = "observation/state", "action", "language_instruction"
IS_FIRST, IS_LAST, IS_TERMINAL = "is_first", "is_last", "is_terminal"
EPISODE_NAME, EPISODE_NUMBER = "episode_name", "episode_number"
STEPS, METADATA = "steps", "episode_metadata"

_CLASSES = "tensorflow_datasets.core.features."
_TAG_DTYPES = {str: TEXT, float: "float64", int: "int64", bool: "bool"}

Node = dict[str, Any]  # of features.json


@dataclass(frozen=True)
class Features:
    """The names and types of the arrays, images and tags in each episode of an RLDS export."""

    steps: Mapping[str, Column]  # all but the images. A slash nests a name
    metadata: Mapping[str, Column]
    cameras: Mapping[str, int]  # the source's camera for each image
    sizes: Mapping[str, Sequence[Size]]  # each height and width that an image comes in
    columns: Mapping[str, str]  # the key in `Episode.columns` for some of `steps`
    tags: Mapping[str, str]  # the episode's tag for some of `metadata`

    def tag_values(self, tags: Mapping[str, Tag]) -> dict[str, Tag]:
        """Returns an episode's tags by their names in RLDS, with '' or NaN for those it lacks."""
        return {
            name: str(tags.get(tag, "")) if self.metadata[name].is_text else tags.get(tag, math.nan)
            for name, tag in self.tags.items()
        }

    def declaration(self) -> Node:
        """Returns the content of TFDS's features.json, with each feature's type and shape."""
        steps = {name: _array(column) for name, column in self.steps.items()}
        steps |= {name: _image(sizes) for name, sizes in self.sizes.items()}
        sequence = {"feature": _nested(steps), "length": "-1"}
        metadata = _nested({name: _array(column) for name, column in self.metadata.items()})
        return _nested(
            {STEPS: _node("dataset_feature.Dataset", sequence=sequence), METADATA: metadata}
        )


def plan_features(
    catalog: Catalog, cameras: Mapping[str, int], columns: Mapping[str, Column]
) -> Features:
    """Gives a dataset's state, action, cameras, columns and tags their names and types in RLDS."""
    source, (states, actions) = catalog.source, catalog.widths
    steps = {
        STATE: Column("float32", (states,), tuple(source.state.names_for(states))),
        ACTION: Column("float32", (actions,), tuple(source.action.names_for(actions))),
        INSTRUCTION: Column(TEXT),
        **dict.fromkeys((IS_FIRST, IS_LAST, IS_TERMINAL), Column("bool")),
    }
    images: dict[str, int] = {}
    for feature, camera in cameras.items():
        name = f"observation/{plain_name(feature) or 'camera'}"
        images[f"{name}_{camera}" if name in steps or name in images else name] = camera
    sizes = {name: _image_sizes(catalog, camera) for name, camera in images.items()}
    keys = {}
    for key, column in sorted(columns.items()):
        # An RLDS source's own marks of its ends are made anew, since steps may have been cut.
        if key not in (IS_FIRST, IS_LAST):
            is_ours = key == IS_TERMINAL and column == steps[key]
            name = key if is_ours else _free_path(key, [*steps, *images])
            steps[name], keys[name] = column, key

    metadata, tags = {EPISODE_NAME: Column(TEXT), EPISODE_NUMBER: Column("int64")}, {}
    for tag, kind in sorted(tag_types(catalog.episodes).items()):
        # Every record needs every tag, and no integer or flag can stand for "unknown".
        is_whole = kind is float or all(tag in each.info.tags for each in catalog.episodes)
        name = free_name(tag.replace("/", "."), metadata)
        metadata[name], tags[name] = Column(_TAG_DTYPES[kind if is_whole else str]), tag
    return Features(steps, metadata, images, sizes, keys, tags)


def is_stored_as_bytes(column: Column) -> bool:
    """Tells whether a column's values go into a TFRecord as raw bytes, one string for each step.

    Its lists of floats are 32 bits wide, which would round a timestamp in seconds to minutes.
    """
    return column.dtype == "float64"


def _image_sizes(catalog: Catalog, camera: int) -> list[Size]:
    """Lists each height and width that a camera's images have, after cropping and scaling."""
    sizes = (size for accepted in catalog.episodes for size in accepted.info.image_sizes[camera])
    return sorted({(height, width) for height, width in sizes})


def _free_path(key: str, taken: Sequence[str]) -> str:
    """Returns a column's key as a nested name in RLDS, changed if another name is in its way."""
    in_the_way = (f"{name}/".startswith(f"{key}/") or key.startswith(f"{name}/") for name in taken)
    if all(key.split("/")) and not any(in_the_way):
        return key
    return _free_path(f"source.{key.replace('/', '.')}", taken)


def _nested(nodes: Mapping[str, Node]) -> Node:
    """Declares a TFDS `FeaturesDict` of features, in which each slash in a name opens another."""
    groups: dict[str, dict[str, Node]] = {}
    for path, node in sorted(nodes.items()):
        name, _, rest = path.partition("/")
        groups.setdefault(name, {})[rest] = node
    features = {name: group.get("") or _nested(group) for name, group in groups.items()}
    return _node("features_dict.FeaturesDict", featuresDict={"features": features})


def _array(column: Column) -> Node:
    """Declares a TFDS `Text` or `Tensor`, with the names of its dimensions as the description."""
    if column.is_text and not column.shape:
        return _node("text_feature.Text", text={})
    tensor = {
        "shape": _shape(column.shape),
        "dtype": "string" if column.is_text else column.dtype,
        "encoding": "bytes" if is_stored_as_bytes(column) else "none",
    }
    return _node("tensor_feature.Tensor", tensor=tensor, description=", ".join(column.names))


def _image(sizes: Sequence[Size]) -> Node:
    """Declares a TFDS `Image` of JPEGs, whose size is left open if it has several."""
    size = sizes[0] if len(sizes) == 1 else (-1, -1)
    image = {"shape": _shape((*size, 3)), "dtype": "uint8", "encodingFormat": "jpeg"}
    return _node("image_feature.Image", image=image)


def _shape(sides: Sequence[int]) -> Node:
    return {"dimensions": [str(side) for side in sides]}


def _node(python_class: str, **content: Any) -> Node:
    return {"pythonClassName": _CLASSES + python_class, **content}
