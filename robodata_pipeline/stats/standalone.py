"""Statistics straight from a source's tables, with no cache and no frame."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import (
    FAILED,
    EpisodeRef,
    SourceIndex,
    StepReader,
    Steps,
    checked_steps,
)
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import ACTION, STATE, Normalization
from robodata_pipeline.ingest.bad_episodes import (
    commonest,
    enforce_limit,
    other_widths,
    set_failed_aside,
)
from robodata_pipeline.normalize import normalization_for
from robodata_pipeline.stats.blocks import Block, widths_of, write_blocks
from robodata_pipeline.stats.formats import request_for
from robodata_pipeline.stats.forms import resolve_form
from robodata_pipeline.stats.measure import Measured, measure
from robodata_pipeline.storage.fingerprints import ensure_unchanged, signature_of

JOBS_WANTED = 16
EPISODES_PER_JOB = range(32, 1000)


@dataclass(frozen=True)
class SourceStats:
    measured: Measured
    normalization: Normalization
    key_widths: Mapping[str, int]
    faults: dict[int, str]  # of the episodes that were skipped, by number
    failed: list[int]
    trimmed: int


def measure_source(
    source: SourceIndex,
    episodes: Sequence[EpisodeRef],
    config: DatasetConfig,
    scratch_in: Path | None,
    workers: Workers,
    progress: Progress,
) -> SourceStats:
    faults = {episode.number: episode.fault for episode in episodes if episode.fault}
    with tempfile.TemporaryDirectory(prefix=".robodata-stats-", dir=scratch_in) as scratch:
        jobs = _jobs(source.root, [e for e in episodes if not e.fault], Path(scratch))
        meter = progress.meter("Reading steps", "episodes", lambda job: job.episodes)
        results = workers.map(_read, jobs, meter)

        usual = commonest([widths for result in results for widths in result.widths.values()])
        for result in results:
            faults |= result.faults
            faults |= {n: other_widths(w, usual) for n, w in result.widths.items() if w != usual}
        meant = [episode for episode in episodes if faults.get(episode.number) != FAILED]
        failed = set_failed_aside(faults, len(episodes))
        enforce_limit(meant, faults, config.max_bad_fraction)

        blocks = [block for result in results for block in result.blocks if block.widths == usual]
        widths = blocks[0].widths
        form = resolve_form(config.action_form, source, widths)
        request = request_for(config, source, form, widths)._replace(histograms=False)
        measured = measure(blocks, request, workers)

    applied = {STATE: measured.table[STATE], ACTION: measured.table[form.feature]}
    return SourceStats(
        measured,
        normalization_for(config.normalization.method, "computed", applied, form, widths),
        next(result.key_widths[widths] for result in results if widths in result.key_widths),
        dict(sorted(faults.items())),
        failed,
        sum(result.trimmed for result in results),
    )


@dataclass
class _Job:
    root: Path
    scratch: Path
    tables: list[tuple[StepReader, dict[int, int]]] = field(default_factory=list)  # parts by number
    episodes: int = 0


@dataclass
class _Result:
    blocks: list[Block] = field(default_factory=list)
    widths: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by episode number
    key_widths: dict[tuple[int, int], Mapping[str, int]] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    trimmed: int = 0


def _jobs(root: Path, episodes: Sequence[EpisodeRef], scratch: Path) -> list[_Job]:
    """The same for any number of workers: where sums are cut shows in their last bits."""
    tables: dict[StepReader, dict[int, int]] = defaultdict(dict)
    for episode in episodes:
        tables[episode.step_reader][episode.number] = episode.part
    enough = min(max(len(episodes) // JOBS_WANTED, EPISODES_PER_JOB.start), EPISODES_PER_JOB.stop)
    batches = batched(tables.items(), lambda table: len(table[1]), enough)
    return [_Job(root, scratch, one, sum(len(parts) for _, parts in one)) for one in batches]


def _read(job: _Job) -> _Result:
    result = _Result()

    def sound_episodes() -> Iterator[Steps]:
        for table, parts in job.tables:
            signatures = {file: signature_of(job.root, file) for file in table.files}
            for number, steps in zip(
                parts, checked_steps(table, job.root, list(parts.values())), strict=True
            ):
                if isinstance(steps, BadEpisode):
                    result.faults[number] = str(steps)
                    continue
                result.widths[number] = widths_of(steps)
                result.key_widths[widths_of(steps)] = steps.key_widths
                result.trimmed += steps.trimmed
                yield steps
            ensure_unchanged(job.root, signatures)

    result.blocks = write_blocks(sound_episodes(), job.scratch)
    return result
