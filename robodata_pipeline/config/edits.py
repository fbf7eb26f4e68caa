"""Reads the edits file, which holds what a person decided about single episodes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from robodata_pipeline.config.document import Document, read_bounded
from robodata_pipeline.config.settings import Settings, TagsByName, TagValue, folded
from robodata_pipeline.core.columns import Tags
from robodata_pipeline.core.errors import RobodataError

Step = Annotated[int, Field(ge=0)]
StepRange = tuple[Step, Step | None]  # source steps, the end excluded; None: all after


def _in_order(steps: StepRange) -> StepRange:
    if steps[1] is not None and steps[1] <= steps[0]:
        raise ValueError("it should be [start, end], with the end after the start")
    return steps


class Segment(BaseModel):
    """A range of an episode's steps with a person's labels, such as `subtask: grasp`.

    Every key but `steps` names a column, which gets that key's value in those steps.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, extra="allow")
    __pydantic_extra__: dict[str, TagValue] = Field(init=False)

    steps: Annotated[StepRange, AfterValidator(_in_order)]

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if len(given) < 2 or "" in given:
            raise ValueError("it should have `steps` and a label, such as `subtask: grasp`")
        return {"steps" if folded(key) == "steps" else key: given[key] for key in given}

    @property
    def values(self) -> Tags:
        return self.__pydantic_extra__


class Edit(Settings):
    """A person's decision to drop, trim or label an episode, or to change its instruction."""

    drop: bool = False
    keep: Annotated[StepRange, AfterValidator(_in_order)] | None = None
    instruction: str | None = None
    tags: TagsByName = {}  # noqa: RUF012
    segments: tuple[Segment, ...] = ()

    def __hash__(self) -> int:
        return hash((self.drop, self.instruction, frozenset(self.tags.items()), *self.step_ranges))

    @property
    def step_ranges(self) -> list[StepRange]:
        """Lists the ranges of an episode's steps that its edit names, in `keep` and `segments`."""
        return [*filter(None, [self.keep]), *(segment.steps for segment in self.segments)]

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
