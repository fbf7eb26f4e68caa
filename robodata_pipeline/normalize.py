"""Converts between what a robot senses and does, and the normalised values in the shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robodata_pipeline.core.arrays import Floats, Ints
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.format.inputs import Inputs
from robodata_pipeline.format.lineup import Lineup, SampleLayout
from robodata_pipeline.format.manifest import (
    ACTION,
    STATE,
    ActionForm,
    Manifest,
    NoManifest,
    Normalization,
    Scaling,
)
from robodata_pipeline.format.mixture import MIXTURE, Mixture
from robodata_pipeline.format.poses import convert_pose
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.opening import Location, locate

if TYPE_CHECKING:
    from robodata_pipeline.media.live import LiveCamera

# A dimension that spreads less than this does not move.
CONSTANT_BELOW = 1e-6

STATS_NEEDED = {
    "mean_std": ("mean", "std"),
    "quantile": ("mean", "std", "q01", "q99"),
    "min_max": ("mean", "std", "min", "max"),
    "none": (),
}


def scaling_for(method: str, stats: Mapping[str, Any], width: int) -> Scaling:
    """Returns the offset and scale by which `method` normalises a feature with these statistics."""
    if method == "none":
        return Scaling(offset=[0.0] * width, scale=[1.0] * width)
    mean, std = np.array(stats["mean"], np.float64), np.array(stats["std"], np.float64)
    offset, scale = mean, std
    # Each range takes over where it is wide enough. So a gripper that seldom closes, whose q01
    # is its q99, falls back on min and max and stays bounded.
    ranges = {
        "mean_std": [],
        "min_max": [("min", "max")],
        "quantile": [("min", "max"), ("q01", "q99")],
    }
    for low_name, high_name in ranges[method]:
        if low_name in stats and high_name in stats:
            low, high = np.array(stats[low_name]), np.array(stats[high_name])
            wide = high - low >= CONSTANT_BELOW
            offset = np.where(wide, (high + low) / 2, offset)
            scale = np.where(wide, (high - low) / 2, scale)
    constant = std < CONSTANT_BELOW
    return Scaling(
        offset=np.where(constant, mean, offset).tolist(),
        scale=np.where(constant, 0.0, scale).tolist(),
    )


def normalization_for(
    method: str, origin: str, applied: Mapping[str, Any], form: ActionForm, widths: tuple[int, int]
) -> Normalization:
    """Returns the manifest's record of how the state and the action are normalised."""
    state, action = (
        scaling_for(method, applied[feature], width)
        for feature, width in zip((STATE, ACTION), widths, strict=True)
    )
    return Normalization(method=method, stats=origin, state=state, action=action, action_form=form)


@dataclass(frozen=True)
class _Affine:
    """Normalises a state or an action by an offset and a scale, and undoes that."""

    name: str
    offset: NDArray[np.float64]
    scale: NDArray[np.float64]
    lineup: Lineup | None = None  # the order of the normalised values, in a mixture

    @classmethod
    def of(cls, name: str, scaling: Scaling) -> "_Affine":
        return cls(name, np.array(scaling.offset), np.array(scaling.scale))

    def forward(self, values: ArrayLike) -> NDArray[np.float32]:
        array = self.checked(values)
        # NumPy is slow along an axis as short as an action, so a chunk counts as one long row.
        steps = array.shape[-2] if array.ndim > 2 and array.size else 1
        offset, scale = np.tile(self.offset, steps), np.tile(self.scale, steps)
        centred = array.reshape(-1, len(offset)) - offset
        centred[:, scale == 0] = 0
        centred /= np.where(scale == 0, 1, scale)
        own = centred.astype(np.float32).reshape(array.shape)
        return self.lineup.to_mixture(own) if self.lineup and self.lineup.is_by_name else own

    def backward(self, values: ArrayLike) -> NDArray[np.float64]:
        # By position, the robot's own dimensions may also come without the padding.
        if self.lineup and (self.lineup.is_by_name or np.shape(values)[-1:] != self.offset.shape):
            values = self.lineup.to_robot(values)
        return self.checked(values) * self.scale + self.offset

    def checked(self, values: ArrayLike) -> NDArray[np.float64]:
        array = np.asarray(values, np.float64)
        # Broadcasting would quietly spread one value over every joint.
        if array.shape[-1:] != self.offset.shape:
            raise ValueError(
                f"the {self.name} has {len(self.offset)} dimensions, got shape {array.shape}"
            )
        return array


class Normalizer:
    """Applies and undoes a dataset's normalisation, on arrays of shape [..., dimensions].

    Normalised values are float32, as in the shards. Values in the robot's units are float64.

    Actions that were packed in another form come as chunks, [..., steps, A], with what they are
    measured from in the robot's units: `state` [..., S] for the relative form, and
    `previous_action` [..., A] for the delta form. The one that is not needed is ignored.

    For a dataset of a mixture that lines dimensions up by name, normalised values are in the
    mixture's order, and values in the robot's units are in the robot's own. `state_mask` and
    `action_mask` tell which of a mixture's dimensions the robot has.
    """

    def __init__(self, normalization: Normalization) -> None:
        self._state = _Affine.of("state", normalization.state)
        self._action = _Affine.of("action", normalization.action)
        self._form = normalization.action_form
        self.state_dim, self.action_dim = len(self._state.offset), len(self._action.offset)
        self._inputs: Inputs | None = None
        self._image_size: Size | None = None
        self._layout: SampleLayout | None = None
        self.state_mask, self.action_mask = (
            np.ones(width, bool) for width in (self.state_dim, self.action_dim)
        )

    @classmethod
    def of(
        cls,
        manifest: Manifest | Inputs,
        image_size: Size | None = None,
        layout: SampleLayout | None = None,
    ) -> "Normalizer":
        """Returns a Normalizer for the dataset that an already loaded manifest describes.

        `image_size` is what the loader fits the packed images into, if anything, and `layout` where
        a mixture puts the dataset's dimensions and cameras.
        """
        normalizer = cls(manifest.normalization)
        normalizer._inputs = Inputs.of(manifest) if isinstance(manifest, Manifest) else manifest
        normalizer._image_size, normalizer._layout = image_size, layout
        if layout:
            normalizer._state = replace(normalizer._state, lineup=layout.state)
            normalizer._action = replace(normalizer._action, lineup=layout.action)
            normalizer.state_mask = layout.state.mask.copy()
            normalizer.action_mask = layout.action.mask.copy()
        return normalizer

    @classmethod
    def from_manifest(cls, path: Location) -> "Normalizer":
        """Loads a dataset's normalizer from its manifest.json, or the folder that holds it."""
        try:
            return cls.of(Manifest.load(path))
        except NoManifest:
            _refuse_mixture(path)
            raise

    @classmethod
    def from_mixture(cls, path: Location) -> dict[str, "Normalizer"]:
        """Loads a normalizer for each dataset of a mixture, and returns them by name.

        `path` is a mixture.json or the folder that holds it.
        """
        mixture, output = Mixture.load(path), locate(path, MIXTURE)[0].parent
        normalizers = {}
        for name, (member, *_) in mixture.by_dataset().items():
            inputs = member.inputs or Inputs.of(Manifest.load(output / name / member.version))
            layout = mixture.layout_of(member, inputs)
            normalizers[name] = cls.of(inputs, mixture.image_size, layout)
        return normalizers

    def normalize_state(self, state: ArrayLike) -> NDArray[np.float32]:
        """Converts states [..., S] from the robot's units to those in the shards."""
        return self._state.forward(state)

    def unnormalize_state(self, state: ArrayLike) -> NDArray[np.float64]:
        """Converts normalised states [..., S] back to the robot's units."""
        return self._state.backward(state)

    def normalize_action(
        self,
        action: ArrayLike,
        *,
        state: ArrayLike | None = None,
        previous_action: ArrayLike | None = None,
    ) -> NDArray[np.float32]:
        """Converts robot commands to the form and the units that actions have in the shards."""
        if self._form.kind == "absolute":
            return self._action.forward(action)
        chunk, form = self._action.checked(action).copy(), self._form
        origin, chosen = self._origin(chunk, state, previous_action), form.dimensions
        if form.kind == "delta":
            chunk[..., chosen] = np.diff(chunk[..., chosen], axis=-2, prepend=origin[..., chosen])
        else:
            chunk[..., chosen] -= origin[..., form.state_dimensions]
        for pose in form.poses:
            convert_pose(pose, chunk, origin, to_relative=True)
        return self._action.forward(chunk)

    def unnormalize_action(
        self,
        action: ArrayLike,
        *,
        state: ArrayLike | None = None,
        previous_action: ArrayLike | None = None,
    ) -> NDArray[np.float64]:
        """Converts normalised actions, such as a policy's prediction, to robot commands.

        A relative pose's rotation comes back valid, with the sign or the angles nearest to the
        state's, even if the prediction is no unit quaternion or has no orthonormal axes.
        """
        chunk, form = self._action.backward(action), self._form
        if form.kind == "absolute":
            return chunk
        origin, chosen = self._origin(chunk, state, previous_action), form.dimensions
        if form.kind == "delta":
            chunk[..., chosen] = origin[..., chosen] + chunk[..., chosen].cumsum(axis=-2)
        else:
            chunk[..., chosen] += origin[..., form.state_dimensions]
        for pose in form.poses:
            convert_pose(pose, chunk, origin, to_relative=False)
        return chunk

    def prepare_image(self, rgb: ArrayLike, camera: int | str = 0) -> NDArray[np.uint8]:
        """Turns, crops, scales, pads and compresses a live frame, as was done for training.

        `rgb` is the camera's whole frame, uint8 [H, W, 3] in true colours, whatever order the
        source stored them in. `camera` is the N of camN.jpg, a key of the manifest's `cameras`, or
        a mixture's name for it.
        """
        inputs = self._described()
        live = self._live(self._own_camera(camera), "camera", inputs.cameras, inputs.image_sizes)
        return live.image(rgb, inputs.image_quality)

    def prepare_images(
        self, frames: Mapping[int | str, ArrayLike]
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """Makes a sample's `images` and `image_mask` from the live frames of a robot's cameras.

        `frames` has one for each camera that training saw, keyed as for `prepare_image`. Each goes
        to its place in the dataset's or mixture's samples, and the other places are black.
        """
        keys = self._described().cameras
        images = {self._own_camera(key): self.prepare_image(frames[key], key) for key in frames}
        order = self._layout.cameras if self._layout else range(len(keys))
        shown = [at if at is not None and keys[at] else None for at in order]
        if missing := [keys[at] for at in shown if at is not None and at not in images]:
            raise ValueError(f"training saw {missing} too. Give a frame of each.")
        size = self._image_size or next((image.shape[:2] for image in images.values()), (0, 0))
        stacked = np.zeros((len(shown), *size, 3), np.uint8)
        for slot, at in enumerate(shown):
            if at is not None:
                stacked[slot] = images[at]
        return stacked, np.array([at is not None for at in shown], bool)

    def _own_camera(self, camera: int | str) -> int | str:
        """Returns the N of camN.jpg for a camera's key or a mixture's name for it, if known."""
        numbers: dict[object, int | None] = {
            key: at for at, key in enumerate(self._described().cameras)
        }
        if self._layout:
            numbers |= zip(self._layout.camera_names, self._layout.cameras, strict=False)
        number = numbers.get(camera)
        return camera if number is None else number

    def prepare_depth(self, millimetres: ArrayLike, camera: int | str = 0) -> NDArray[np.uint16]:
        """Turns, crops, scales and pads a live depth map [H, W], as was done for training.

        `camera` is the N of depthN.png, or a key of the manifest's `depth`.
        """
        inputs = self._described()
        return self._live(camera, "depth", inputs.depth, inputs.depth_sizes).depth(millimetres)

    def _described(self) -> Inputs:
        if self._inputs is None:
            raise ValueError("this normalizer knows no cameras: make it with `from_manifest`")
        return self._inputs

    def _live(
        self, camera: int | str, kind: str, keys: Sequence[str | None], sizes: Sequence[Size | None]
    ) -> "LiveCamera":
        from robodata_pipeline.media.live import LiveCamera

        inputs, filled = self._described(), {at: key for at, key in enumerate(keys) if key}
        at = next((at for at, key in filled.items() if camera in (at, key)), None)
        if at is None:
            raise ValueError(f"{inputs.name} has no {kind} {camera!r}. It has: {filled or 'none'}")
        done = inputs.image_preparation[filled[at]]
        if done.orientation is None:
            raise RobodataError(
                f"the manifest of {inputs.name} does not say which way up '{filled[at]}' was "
                "packed. Build it again, with an `orientation` if its files differ in that."
            )
        return LiveCamera(
            filled[at],
            done.orientation,
            done.crop,
            done.frame_size,
            done.subsampling,
            sizes[at],
            self._image_size,
        )

    def _origin(
        self, chunk: NDArray[np.float64], state: ArrayLike | None, previous_action: ArrayLike | None
    ) -> NDArray[np.float64]:
        """Returns the state or previous action that relative or delta actions are measured from.

        Its shape is [..., 1, S] or [..., 1, A].
        """
        form = self._form
        name, given, affine = (
            ("previous_action", previous_action, self._action)
            if form.kind == "delta"
            else ("state", state, self._state)
        )
        if given is None:
            raise ValueError(f"the actions are {form.kind}: pass {name}=, in the robot's units")
        origin = affine.checked(given)
        if chunk.ndim < 2 or origin.shape[:-1] != chunk.shape[:-2]:
            raise ValueError(
                f"{form.kind} actions come as chunks [..., steps, A] with one {name} for each; "
                f"got shapes {chunk.shape} and {origin.shape}"
            )
        return origin[..., None, :]


def sample_values(
    normalizer: Normalizer, state: Floats, actions: Floats, steps: Ints, remaining: Ints
) -> dict[str, NDArray[Any]]:
    """Makes N training samples' normalised states and padded action chunks from raw values.

    `actions` [N, 1 + chunk, A] starts at the step before each sample's, may hold anything outside
    its episode, and is overwritten. `steps` counts from the episode's start, and `remaining` from
    the sample's step to its end.
    """
    chunks, chunk = actions[:, 1:], actions.shape[1] - 1
    for row in np.flatnonzero(remaining < chunk).tolist():
        chunks[row, remaining[row] :] = chunks[row, remaining[row] - 1]
    # An episode's first action stands in for the one before it.
    previous = np.where(steps[:, None] > 0, actions[:, 0], actions[:, 1])
    values = {
        "state": normalizer.normalize_state(state),
        "action_chunk": normalizer.normalize_action(chunks, state=state, previous_action=previous),
        "action_is_pad": np.arange(chunk) >= remaining[:, None],
    }
    is_delta = normalizer._form.kind == "delta"
    return values | ({"previous_action": previous.astype("<f4")} if is_delta else {})


def _refuse_mixture(path: Location) -> None:
    """Raises if `path` is a mixture's file or folder."""
    try:
        names = Mixture.load(path).by_dataset()
    except (OSError, RobodataError):
        return
    raise RobodataError(
        f"{path} is a mixture, and each of its datasets has a normalisation of its own. Use "
        f"`Normalizer.from_mixture(path)[name]` for the robot that you run: {', '.join(names)}."
    ) from None
