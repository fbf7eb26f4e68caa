"""`action: next_state`, for any format. The format reads the state twice, and this shifts it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import SourceIndex, StepReader, Steps, Vector
from robodata_pipeline.sources.arrays import NEXT_STATE


def with_next_state(source: SourceIndex) -> SourceIndex:
    return replace(
        source,
        episodes=[
            replace(one, step_reader=_Shifted(one.step_reader), verbatim=None)
            for one in source.episodes
        ],
        action=Vector((NEXT_STATE,), source.state.names, source.state.groups),
        shipped_stats=None,
        prefers_shipped_stats=False,
        stats_by_key=None,
        float_features={},
    )


@dataclass(frozen=True)
class _Shifted:
    reader: StepReader

    @property
    def files(self) -> tuple[str, ...]:
        return self.reader.files

    @property
    def cache_key(self) -> tuple[object, ...]:
        return NEXT_STATE, *self.reader.cache_key

    def read(self, root: Path, parts: Sequence[int]) -> Iterator[Steps | BadEpisode]:
        for steps in self.reader.read(root, parts):
            yield shifted(steps) if isinstance(steps, Steps) and len(steps) else steps

    def identify(self, root: Path, parts: Sequence[int]) -> Iterator[str]:
        return self.reader.identify(root, parts)


def shifted(steps: Steps) -> Steps:
    widths = {**steps.key_widths, NEXT_STATE: steps.state.shape[1]}
    return replace(steps.first(len(steps) - 1), action=steps.state[1:], key_widths=widths)
