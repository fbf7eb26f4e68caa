"""Finds folders of image files, which LeRobot's recorder keeps until it encodes or embeds them."""

import re
from collections import defaultdict

from robodata_pipeline.sources.cameras import cameras_named
from robodata_pipeline.sources.lerobot.files import parse_unusual_path
from robodata_pipeline.sources.lerobot.layout import DatasetLayout
from robodata_pipeline.sources.lerobot.numbering import Numbering
from robodata_pipeline.sources.tracks import Frames
from robodata_pipeline.sources.walk import walk

_FOLDER = "images"
_FRAME = re.compile(r"\D*([0-9]{1,15})\.(png|jpe?g|webp|tiff?)", re.IGNORECASE)


class Stills:
    """The image files under a LeRobot dataset's images/, by camera and episode.

    Cameras in `found_elsewhere` are passed over, since the recorder can leave their folders behind.
    """

    def __init__(
        self, layout: DatasetLayout, numbering: Numbering, found_elsewhere: set[str]
    ) -> None:
        self._layout, self._numbering = layout, numbering
        self.by_camera: dict[str, dict[int, list[Frames]]] = defaultdict(dict)
        top, known = layout.root / _FOLDER, sorted({*layout.info.cameras, *found_elsewhere})
        for prefix, inner, names in walk(top) if top.is_dir() else ():
            inner[:] = [name for name in inner if name not in found_elsewhere]
            folder = f"{_FOLDER}/{prefix}".rstrip("/")
            place = parse_unusual_path(folder, bare_numbers=True)
            frames = sorted((int(m[1]), m[0]) for m in map(_FRAME.fullmatch, names) if m)
            if not place or place.episode is None or not frames:
                continue
            # A folder may go by the end of its camera's key; a lone camera's need none.
            keys = cameras_named(place.camera, known) if place.camera else known
            key = keys[0] if len(keys) == 1 else place.camera or _FOLDER
            if key not in found_elsewhere:
                files = tuple(f"{folder}/{name}" for _, name in frames)
                self.by_camera[key].setdefault(place.episode, []).append(
                    Frames(folder, files, tuple(number for number, _ in frames))
                )

    def tracks(self, key: str) -> dict[int, Frames | str]:
        """Returns each episode's image files of one camera, or the reason why it has none."""
        folders = self.by_camera[key]
        file_numbers = self._numbering.pair(
            key, folders, lambda n: len(folders[n][0].files) if n in folders else None
        )

        def track(file_number: int | str) -> Frames | str:
            if isinstance(file_number, str):
                return file_number
            if file_number not in folders:
                return f"it has no folder like {next(iter(folders.values()))[0].folder}"
            if len(found := folders[file_number]) > 1:
                both = " and ".join(frames.folder for frames in found)
                return f"its images are one of {both}: delete the other"
            return found[0]

        return {number: track(file_numbers.get(number, number)) for number in self._layout.episodes}
