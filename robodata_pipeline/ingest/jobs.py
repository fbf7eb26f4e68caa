"""What workers do for `raw_episodes`: read the source into the cache.

Each task returns the faults that it met, by entry key, and is safe to run twice. Faults are
cached, and a library can mistake a failed read for damage, so one counts only if it recurs.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.core.source import FAILED, Camera, Picture, Reel, Table, checked_steps
from robodata_pipeline.ingest.cache import Cache, ReelWriter
from robodata_pipeline.media.codecs import Codecs
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.storage.fingerprints import Signature, ensure_unchanged

Signatures = dict[str, Signature]


class WantedReel(NamedTuple):
    reel: Reel
    camera: Camera
    key: str  # of its entry
    signatures: Signatures


@dataclass(frozen=True)
class TablesJob:
    root: Path
    cache: Cache
    tables: list[tuple[Table, dict[str, int], Signatures]]  # with the part for each entry key


@dataclass(frozen=True)
class ReelsJob:
    root: Path
    cache: Cache
    size: Size | None
    quality: int
    reels: list[WantedReel]


def cache_tables(job: TablesJob) -> dict[str, str]:
    faults: dict[str, str] = {}
    for table, parts, signatures in job.tables:
        found = _cache_table(job, table, parts, signatures)
        if again := {key: parts[key] for key, fault in found.items() if fault != FAILED}:
            found = {key: fault for key, fault in found.items() if key not in again}
            found |= _cache_table(job, table, again, signatures)
        faults |= found
    return faults


def _cache_table(
    job: TablesJob, table: Table, parts: dict[str, int], signatures: Signatures
) -> dict[str, str]:
    faults = {}
    for key, steps in zip(parts, checked_steps(table, job.root, list(parts.values())), strict=True):
        # An entry made from a newer file than its key names would poison the cache for good.
        ensure_unchanged(job.root, signatures)
        if isinstance(steps, BadEpisode):
            faults[key] = str(steps)
        else:
            job.cache.save_steps(key, steps)
    return faults


def cache_reels(job: ReelsJob) -> dict[str, str]:
    with Codecs(job.size, job.quality) as codecs:
        suspects = [wanted for wanted in job.reels if _cache_reel(job, wanted, codecs)]
        faults = {wanted.key: _cache_reel(job, wanted, codecs) for wanted in suspects}
    return {key: fault for key, fault in faults.items() if fault}


def _cache_reel(job: ReelsJob, wanted: WantedReel, codecs: Codecs) -> str | None:
    try:
        with job.cache.saving_reel(wanted.key) as writer:
            try:
                for time, picture in wanted.reel.pictures(job.root, codecs):
                    _add(writer, time, picture, wanted.camera, codecs)
            finally:
                ensure_unchanged(job.root, wanted.signatures)
    except BadEpisode as fault:
        return str(fault)
    return None


def _add(writer: ReelWriter, time: float, picture: Picture, camera: Camera, codecs: Codecs) -> None:
    """A reel can serve many episodes, so a bad picture is noted and spoils only its own."""
    try:
        writer.add(time, *(() if picture is None else codecs.jpeg(picture, camera)))
    except BadEpisode as fault:
        writer.add_fault(time, str(fault))
