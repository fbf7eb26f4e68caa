"""Calls the user's reader on a recording, and checks what it gives."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robodata_pipeline.config.functions import UserFunction
from robodata_pipeline.core.cameras import Frame, Videos
from robodata_pipeline.core.columns import as_column, check_column
from robodata_pipeline.core.damage import raise_if_passing
from robodata_pipeline.core.errors import BadEpisode, RobodataError, did_you_mean, naming
from robodata_pipeline.core.identity import identity_of
from robodata_pipeline.sources.arrays import as_text, step_times
from robodata_pipeline.sources.description import Keys, Rows

Given = Mapping[str, Any]  # an episode, as the reader gives it

VECTORS, INSTRUCTION = ("state", "action"), "instruction"
KEYS = (
    *(*VECTORS, "frames", INSTRUCTION, "timestamps", "columns", "tags"),
    *("name", "fps", "failed", "state_names", "action_names"),
)


@dataclass(frozen=True)
class UserRecording:
    """A file or folder to call the user's reader function on, with the files that it may read."""

    function: UserFunction
    path: str
    files: tuple[str, ...]
    shared: str  # a key of the dataset's files that belong to no recording
    signature: str  # a key of all these files' sizes and times
    in_folder: bool  # whether the dataset is a folder, rather than this one file

    @property
    def cache_key(self) -> tuple[object, ...]:
        """Returns the cache key for the output of the user's reader function on one file or folder.

        The key includes file names, since the function may take an instruction from them.
        """
        return self.function.record(), self.path, self.files, self.shared

    @property
    def stem(self) -> str:
        """Returns a recording's path, without its suffix if it is a file."""
        return os.path.splitext(self.path)[0] if self.path in self.files else self.path

    def episodes(self, root: Path) -> Iterator[Given]:
        """Calls the user's reader function, and yields each episode's dict, with keys checked."""
        read = self.function.load()
        with self.blaming_the_file(root):
            result = read(root / self.path)
            is_several = isinstance(result, Iterable) and not isinstance(result, Mapping)
            for given in result if is_several else () if result is None else [result]:
                yield self._checked(given)

    @contextmanager
    def blaming_the_file(self, root: Path) -> Iterator[None]:
        """Turns errors of the user's reader into a BadEpisode, unless the machine is at fault."""
        try:
            yield
        except (BadEpisode, RobodataError):
            raise
        except ImportError as error:
            raise RobodataError(f"{self.function.explain(error)}. Install it.") from None
        except (Exception, SystemExit) as error:
            raise_if_passing(error if isinstance(error, Exception) else Exception())
            why = self.function.explain(error).replace(f"{root}/", "")
            raise BadEpisode(f"cannot be read ({why})") from None

    def _checked(self, given: object) -> Given:
        if not isinstance(given, Mapping):
            raise RobodataError(
                f"{self.function} gives a {type(given).__name__} for {self.path}. "
                "Return a dict for the episode, or yield one for each."
            )
        for key in given.keys() - KEYS:
            hint = did_you_mean(str(key), KEYS) or f" The keys are: {', '.join(KEYS)}."
            raise RobodataError(f"{self.function} gives the unknown key {key!r}.{hint}")
        given = {key: value for key, value in given.items() if value is not None}
        for key in ("frames", "columns", "tags"):
            if not isinstance(named := given.get(key, {}), Mapping):
                raise RobodataError(f"{self.function} should give `{key}` as a dict, by name.")
            given[key] = {
                as_text(name): value for name, value in named.items() if value is not None
            }
        for key in sorted(given["columns"].keys() & {*VECTORS, INSTRUCTION, *given["frames"]}):
            raise RobodataError(
                f"{self.function} gives a column the name '{key}', which is taken. Rename it."
            )
        return given


@dataclass(frozen=True)
class UserRows:
    """Reads episodes' columns by calling the user's reader function on one file or folder.

    Episodes are requested by their position among those that the function gives.
    """

    recording: UserRecording
    keys: Keys

    @property
    def files(self) -> tuple[str, ...]:
        return self.recording.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "user rows", self.recording.cache_key, self.keys

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Rows | BadEpisode]:
        for part in parts:
            try:
                rows = self._rows(root, _cursor.episode(root, self.recording, part, None))
            except BadEpisode as fault:
                yield BadEpisode(f"{self.recording.path} {fault}")
            else:
                yield rows

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        for part in parts:
            arrays: list[NDArray[Any]] = []
            with suppress(BadEpisode):
                given = _cursor.episode(root, self.recording, part, None)
                with self.recording.blaming_the_file(root):
                    arrays = [numbers_in(given, key) for key in VECTORS if key in given]
            yield identity_of(arrays)

    def _rows(self, root: Path, given: Given) -> Rows:
        def read(key: str) -> NDArray[Any]:
            with naming(self.recording.path), self.recording.blaming_the_file(root):
                return column_in(given, key)

        rows = Rows.of(self.keys, read)
        if "timestamps" not in given:
            return rows
        with self.recording.blaming_the_file(root):
            stamps, count = numbers_in(given, "timestamps"), len(numbers_in(given, "state"))
        if stamps.size != count:
            raise BadEpisode(f"gets {stamps.size:,} `timestamps` for {count:,} states")
        return rows._replace(seconds=step_times(stamps, np.arange(count), count))


def column_in(given: Given, key: str) -> NDArray[Any]:
    """Returns an episode's state, action, instructions or one of its `columns` as a new array."""
    if key in VECTORS:
        return numbers_in(given, key).copy()  # a reader may fill one buffer again and again
    if key == INSTRUCTION:
        texts = np.array(texts_in(given, key), object)
        return texts.repeat(len(given["state"])) if len(texts) == 1 else texts
    if key not in given["columns"]:
        raise BadEpisode(f"gets no column '{key}' from the reader")
    values = as_column(given["columns"][key])
    if values.dtype.kind in "OS":  # h5py gives texts as bytes
        decoded = [as_text(value) if isinstance(value, bytes) else value for value in values.flat]
        values = np.array(decoded, object).reshape(values.shape)
    steps = len(numbers_in(given, "state"))
    try:
        check_column(key, values, steps)
    except BadEpisode as fault:
        raise BadEpisode(f"gets unusable `columns` from the reader: {fault}") from None
    return values


def texts_in(given: Given, key: str) -> list[str]:
    """Returns the texts under a key of an episode's dict: str or bytes, alone or in an array."""
    value = given.get(key, ())
    value = value.tolist() if isinstance(value, np.ndarray) else value
    each = (
        [value] if isinstance(value, str | bytes) or not isinstance(value, Iterable) else [*value]
    )
    for text in each:
        if not isinstance(text, str | bytes):
            raise BadEpisode(f"gets {text!r:.40} in `{key}` from the reader, which is no text")
    return [as_text(text) for text in each]


def numbers_in(given: Given, key: str) -> NDArray[Any]:
    """Returns the array of numbers under a key of an episode's dict, or raises BadEpisode."""
    if key not in given:
        raise BadEpisode(f"gets no `{key}` from the reader")
    values = np.asarray(given[key])
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise BadEpisode(f"gets a `{key}` from the reader that is no array of numbers by step")
    return values


@dataclass(frozen=True)
class UserFrames:
    """Reads one camera's frames in one episode by calling the user's reader function."""

    recording: UserRecording
    part: int
    camera: str
    is_depth: bool

    @property
    def files(self) -> tuple[str, ...]:
        return self.recording.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return "user frames", self.recording.cache_key, self.part, self.camera

    def frames(self, root: Path, videos: Videos) -> Iterator[tuple[float, Frame]]:
        given = _cursor.episode(root, self.recording, self.part, self.camera)
        frames = given["frames"][self.camera]
        if isinstance(frames, str | Path):
            yield from videos.frames(self._inside(root, frames), 0, None)
            return
        with self.recording.blaming_the_file(root):
            for frame in frames:
                yield np.nan, self._frame(root, frame)

    def _frame(self, root: Path, frame: Any) -> Frame:
        if isinstance(frame, str | Path):
            return self._inside(root, frame).read_bytes()
        if isinstance(frame, bytes | bytearray | memoryview):
            return bytes(frame)
        # A copy, since a reader may fill one buffer again and again.
        if self.is_depth:
            return np.array(frame)
        pixels = np.array(frame.convert("RGB") if hasattr(frame, "convert") else frame, order="C")
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise BadEpisode(
                f"gets frames of '{self.camera}' from the reader as {pixels.dtype}"
                f"{list(pixels.shape)}, not as RGB uint8[height, width, 3]"
            )
        return pixels

    def _inside(self, root: Path, file: str | Path) -> Path:
        path = Path(os.path.abspath(root / file))
        if not path.is_relative_to(
            root if self.recording.in_folder else root / self.recording.path
        ):
            raise RobodataError(
                f"{self.recording.function} names {path}, where a change would go unnoticed. "
                "Make `path` a folder that holds it, or a link to it."
            )
        if not path.is_file():
            raise BadEpisode(f"lacks {path.relative_to(root)}")
        return path


@dataclass
class _Cursor(threading.local):
    """Keeps the user's episode generator open, so that a file is not reread for each episode."""

    place: tuple[object, ...] = ()
    episodes: Iterator[Given] = field(default_factory=lambda: iter(()))
    part: int = -1
    given: Given = field(default_factory=dict)
    used: set[str | None] = field(default_factory=set)  # a generator of frames runs only once

    def episode(self, root: Path, recording: UserRecording, part: int, camera: str | None) -> Given:
        # A forked worker must not go on with files that its parent has open.
        place = os.getpid(), root, recording
        if place != self.place or part < self.part or (part == self.part and camera in self.used):
            self.episodes, self.part = recording.episodes(root), -1
        if part > self.part:
            self.place = ()  # until the reader has got there
            found = next(islice(self.episodes, part - self.part - 1, None), None)
            if found is None:
                raise RobodataError(
                    f"{recording.function} gives fewer episodes of {recording.path} than it did "
                    "before. It must give the same each time."
                )
            self.place, self.part, self.given, self.used = place, part, found, set()
        self.used.add(camera)
        return self.given


_cursor = _Cursor()
