"""Measures statistics straight from a source's tables, with no cache and no frame."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.batching import batched
from robodata_pipeline.core.errors import BadEpisode, RobodataError
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.source import EpisodeRef, SourceIndex, label_of
from robodata_pipeline.core.steps import StepReader, Steps, checked_steps
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.format.manifest import ACTION, STATE, Normalization
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.units import check_units
from robodata_pipeline.ingest.validation import validate
from robodata_pipeline.normalize import normalization_for
from robodata_pipeline.stats.blocks import Block, widths_of, write_blocks
from robodata_pipeline.stats.formats import request_for
from robodata_pipeline.stats.forms import check_no_deltas, resolve_form
from robodata_pipeline.stats.measure import Measured, measure
from robodata_pipeline.stats.poses import check_pose_values
from robodata_pipeline.storage.atomic import held_folder
from robodata_pipeline.storage.fingerprints import ensure_unchanged, signature_of

JOBS_WANTED = 16
EPISODES_PER_JOB = range(32, 1000)


@dataclass(frozen=True)
class SourceStats:
    """The statistics of a source's usable episodes, and which others were left out."""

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
    """Computes state and action statistics straight from a source, leaving out bad episodes."""
    infos = {ref.number: EpisodeInfo.as_listed(ref) for ref in episodes if not ref.is_usable}
    with (
        held_folder(scratch_in) if scratch_in else tempfile.TemporaryDirectory(prefix="robodata-")
    ) as scratch:
        jobs = _jobs(source.root, [ref for ref in episodes if ref.is_usable], Path(scratch))
        meter = progress.meter("Reading steps", "episodes", lambda job: job.episodes)
        results = workers.map(_read, jobs, meter)
        for result in results:
            infos |= result.infos
        ruled_out = validate(source, config, [(ref, infos[ref.number]) for ref in episodes])
        left_out = ruled_out.numbers
        sound = [info for number, info in infos.items() if number not in left_out]

        kept = [(episode, episode) for episode in episodes if episode.number not in left_out]
        check_units(config, kept, partial(_read_again, source.root))

        widths = sound[0].widths
        blocks = [block for result in results for block in result.blocks if block.widths == widths]
        form = resolve_form(config.action_form, source, widths)
        check_no_deltas(config.action_form, source, form, blocks)
        if form.poses:
            labels = {ref.number: label_of(ref.number, ref.name) for ref in episodes}
            in_blocks = [labels[number] for number in infos if number not in left_out]
            check_pose_values(form, blocks, in_blocks)
        request = request_for(config, source, form, widths)._replace(histograms=False)
        measured = measure(blocks, request, workers)

    applied = {STATE: measured.table[STATE], ACTION: measured.table[form.feature]}
    return SourceStats(
        measured,
        normalization_for(config.normalization.method, "computed", applied, form, widths),
        sound[0].key_widths,
        ruled_out.faults,
        ruled_out.failed,
        sum(info.trimmed for info in sound),
    )


def _read_again(root: Path, episode: EpisodeRef) -> Steps:
    """Reads the steps of an already checked episode again, and raises if it has become bad."""
    (steps,) = checked_steps(episode.step_reader, root, [episode.part])
    if isinstance(steps, BadEpisode):
        raise RobodataError(f"{episode.name} changed while it was read: {steps}. Run again.")
    return steps


class _TablesJob(NamedTuple):
    root: Path
    scratch: Path
    tables: list[tuple[StepReader, dict[int, int]]]  # each with its parts, by episode number
    episodes: int


class _Result(NamedTuple):
    blocks: list[Block]
    infos: dict[int, EpisodeInfo]  # by episode number


def _jobs(root: Path, episodes: Sequence[EpisodeRef], scratch: Path) -> list[_TablesJob]:
    """Divides episodes into jobs for computing statistics, the same for any number of workers.

    Otherwise the floating-point sums would differ in their last bits between machines.
    """
    tables: dict[StepReader, dict[int, int]] = defaultdict(dict)
    for episode in episodes:
        tables[episode.step_reader][episode.number] = episode.part
    enough = min(max(len(episodes) // JOBS_WANTED, EPISODES_PER_JOB.start), EPISODES_PER_JOB.stop)
    batches = batched(tables.items(), lambda table: len(table[1]), enough)
    return [
        _TablesJob(root, scratch, batch, sum(len(parts) for _, parts in batch)) for batch in batches
    ]


def _read(job: _TablesJob) -> _Result:
    infos = {}

    def sound_episodes() -> Iterator[Steps]:
        for table, parts in job.tables:
            signatures = {file: signature_of(job.root, file) for file in table.files}
            for number, steps in zip(
                parts, checked_steps(table, job.root, list(parts.values())), strict=True
            ):
                if isinstance(steps, BadEpisode):
                    infos[number] = EpisodeInfo.of_fault(steps)
                else:  # without its tasks: statistics need no instructions
                    facts = len(steps), steps.trimmed_start + steps.trimmed, *widths_of(steps)
                    infos[number] = EpisodeInfo(None, *facts, key_widths=steps.key_widths)
                    yield steps
            ensure_unchanged(job.root, signatures)

    return _Result(write_blocks(sound_episodes(), job.scratch), infos)
