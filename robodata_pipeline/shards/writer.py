"""Writes one shard."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from robodata_pipeline.folders.atomic import partial_file
from robodata_pipeline.folders.folder import Folder
from robodata_pipeline.manifest import FileInfo
from robodata_pipeline.shards import tar
from robodata_pipeline.shards.plan import Shard
from robodata_pipeline.shards.rows import RowTable
from robodata_pipeline.shards.samples import Assembler, SampleFormat


@dataclass(frozen=True)
class Destination:
    folder: Folder
    scratch: Path
    may_keep: bool  # whether a file that an interrupted build left there may stand

    def put(self, name: str, pieces: Iterable[bytes | memoryview]) -> FileInfo:
        checksum = hashlib.sha256()
        with partial_file(self.scratch) as partial:
            with open(partial, "xb") as file:
                for piece in pieces:
                    checksum.update(piece)
                    file.write(piece)
                info = FileInfo(size=file.tell(), sha256=checksum.hexdigest())
            self.folder.take(name, partial, info.sha256 if self.may_keep else None)
        return info


@dataclass(frozen=True)
class ShardJob:
    shard: Shard
    table: RowTable
    format: SampleFormat
    destination: Destination


def write_shard(job: ShardJob) -> FileInfo:
    samples = Assembler(job.table, job.format).pieces(job.shard.rows())
    return job.destination.put(job.shard.name, chain(samples, [tar.END_OF_ARCHIVE]))
