"""Stops a build early if the disk cannot hold the frames that it is yet to cache and to pack."""

from dataclasses import dataclass

from robodata_pipeline.ingest.context import Context
from robodata_pipeline.storage.local import LocalFolder
from robodata_pipeline.storage.space import check_space, same_disk

JOBS_TO_JUDGE_BY = 3


@dataclass
class DiskForecast:
    """Estimates the disk that a build's JPEGs or videos will take, from the jobs done so far."""

    context: Context
    work: int  # of all jobs together, in any unit that their bytes grow with
    jobs_done: int = 0
    work_done: int = 0
    cached: int = 0  # bytes

    def add(self, work: int, cached: int) -> None:
        """Adds a finished job to the disk estimate, and raises if the build will not fit.

        The job did `work` units and wrote `cached` bytes. This stops a build before hours of
        decoding. The need is only an estimate, so the build goes on if there is room for half of
        it.
        """
        self.jobs_done += 1
        self.work_done += work
        self.cached += cached
        if self.jobs_done < JOBS_TO_JUDGE_BY or not self.work_done:
            return
        to_come = self.cached * (self.work - self.work_done) // self.work_done
        cache, output, config = self.context.cache.scratch, self.context.output, self.context.config
        copies_frames = config.shards or config.stores_jpegs  # into shards or an RLDS export
        is_local = isinstance(output.folder, LocalFolder)
        shards = self.cached + to_come if copies_frames and is_local else 0
        if self.context.reviewing:
            check_space(cache, to_come, "the cache", 0.5)
        elif same_disk(cache, output.scratch):
            check_space(cache, to_come + shards, "the cache and the shards", 0.5)
        else:
            check_space(cache, to_come, "the cache", 0.5)
            check_space(output.scratch, shards, "the shards", 0.5)
