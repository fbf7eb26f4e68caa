"""What workers do for `raw_episodes`: read the source into the cache.

Each task returns the faults that it met, by entry key, and is safe to run twice.
"""

from dataclasses import dataclass
from pathlib import Path

from robodata_pipeline.episode import Picture, Reel, Table, checked_steps
from robodata_pipeline.errors import BadEpisode
from robodata_pipeline.geometry import Size
from robodata_pipeline.images.codecs import Codecs
from robodata_pipeline.store.cache import Cache, ReelWriter
from robodata_pipeline.store.fingerprints import Signature, ensure_unchanged

Signatures = dict[str, Signature]
WantedReel = tuple[Reel, str, Signatures]  # with its entry key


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
    faults = {}
    for table, parts, signatures in job.tables:
        results = checked_steps(table, job.root, list(parts.values()))
        for key, steps in zip(parts, results, strict=True):
            # An entry made from a newer file than its key names would poison the cache for good.
            ensure_unchanged(job.root, signatures)
            if isinstance(steps, BadEpisode):
                faults[key] = str(steps)
            else:
                job.cache.save_steps(key, steps)
    return faults


def cache_reels(job: ReelsJob) -> dict[str, str]:
    faults = {}
    with Codecs(job.size, job.quality) as codecs:
        for reel, key, signatures in job.reels:
            try:
                with job.cache.saving_reel(key) as writer:
                    try:
                        for time, picture in reel.pictures(job.root, codecs):
                            _add(writer, time, picture, codecs)
                    finally:
                        ensure_unchanged(job.root, signatures)
            except BadEpisode as fault:
                faults[key] = str(fault)
    return faults


def _add(writer: ReelWriter, time: float, picture: Picture, codecs: Codecs) -> None:
    """A reel can serve many episodes, so a bad picture is noted and spoils only its own."""
    try:
        writer.add(time, *(() if picture is None else codecs.jpeg(picture)))
    except BadEpisode as fault:
        writer.add_fault(time, str(fault))
