"""Reads the edits file, which holds what a person decided about single episodes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from robodata_pipeline.config.document import Document, read_bounded
from robodata_pipeline.config.settings import Settings
from robodata_pipeline.core.errors import RobodataError

Step = Annotated[int, Field(ge=0)]


class Edit(Settings):
    """A person's decision to drop an episode, to trim it, or to change its instruction."""

    drop: bool = False
    keep: tuple[Step, Step | None] | None = None  # source steps, the end excluded; None: all after
    instruction: str | None = None

    @model_validator(mode="after")
    def _check_keep(self) -> Self:
        if self.keep and self.keep[1] is not None and self.keep[1] <= self.keep[0]:
            raise ValueError("`keep` should be [start, end], with the end after the start")
        return self

    def record(self) -> dict[str, object]:
        """Returns an episode's edit for manifests and cache keys, or {} if it changes nothing."""
        return self.model_dump(mode="json", exclude_defaults=True)


NO_EDIT = Edit()


class _EditsFile(Settings):
    episodes: dict[str, Edit | None] = Field(default_factory=dict)


@dataclass(frozen=True)
class Edits:
    by_episode: dict[str, Edit]  # by an episode's number or name, as it was typed
    document: Document

    def line_of(self, episode: str) -> str:
        return self.document.line_of(("episodes", episode))


def read_edits(file: Path) -> Edits:
    if not file.is_file():
        raise RobodataError(
            f"the edits file {file} does not exist. Check `edits`, or start it as an empty file."
        )
    return parse_edits(read_bounded(file), file)


def parse_edits(content: bytes, file: Path) -> Edits:
    document = Document(content, file)
    episodes = document.validate(_EditsFile, document.values or {}, ()).episodes
    return Edits({episode: edit or Edit() for episode, edit in episodes.items()}, document)
