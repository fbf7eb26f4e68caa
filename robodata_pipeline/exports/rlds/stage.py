"""Divides a dataset's episodes among the TFRecord files of a TFDS folder, and writes it."""

from collections.abc import Iterator, Mapping, Sequence

from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.core.versions import EXPORTS_VERSION
from robodata_pipeline.exports.cameras import camera_omissions, name_cameras
from robodata_pipeline.exports.columns import choose_columns, column_omissions
from robodata_pipeline.exports.rlds import RldsExporter, default_name
from robodata_pipeline.exports.rlds.features import plan_features
from robodata_pipeline.exports.rlds.records import RecordsJob, write_records
from robodata_pipeline.exports.versioned import PlannedFiles, VersionedExport
from robodata_pipeline.format.manifest import json_bytes
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted
from robodata_pipeline.publish.journal import ExportUpdate, split_parts
from robodata_pipeline.shards.plan import group_episodes

STEPS_IN_A_FILE = 2000  # at most, unless one episode is longer
VERSION = "1.0.0"  # always, since TFDS's numbers cannot name content

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class RldsExport(VersionedExport):
    """One run of the `rlds` export, which writes the outdated files and publishes the result.

    A file's name holds the number of files, so one more renames them all. Its key does not, and a
    new version links the others under their new names.
    """

    def __init__(self, context: Context, plan: Plan, catalog: Catalog, kind: str) -> None:
        self._plan, self._catalog, self._reader = plan, catalog, catalog.reader(context.cache)
        self._options: RldsExporter = context.config.exports[kind]
        self._name = self._options.name or default_name(context.name)
        self._columns, self._left_out = choose_columns(
            catalog, self._options.columns, kind, _why_unfit
        )
        self._features = plan_features(catalog, name_cameras(catalog), self._columns)
        folder = f"{self._name}/{VERSION}"
        self._splits = {
            split: _in_files(f"{folder}/{self._name}-{split}.tfrecord", episodes)
            for split, episodes in (("train", catalog.train), ("val", catalog.validation))
            if episodes  # TFDS cannot open a split without any
        }
        self._files = {name: own for files in self._splits.values() for name, own in files.items()}
        self._metadata = [f"{folder}/features.json", f"{folder}/dataset_info.json"]

        image, cameras = context.config.image, [each.cache_key for each in catalog.source.cameras]
        common = key_of(EXPORTS_VERSION, repr(self._features), image.size, image.quality, cameras)
        keys = {
            name: key_of(common, [*map(_record_inputs, episodes)])
            for name, episodes in self._files.items()
        }
        self.key = key_of(keys)
        keys |= {name: key_of(self.key, name) for name in self._metadata}
        super().__init__(context, kind, {split_parts(kind)[0]: PlannedFiles(keys, self._metadata)})

    def _write(self, updates: Mapping[str, ExportUpdate]) -> None:
        (update,) = updates.values()
        jobs = [self._job(name, update) for name in self._files if name in update.lacking]
        meter = self._context.progress.meter(
            f"Exporting {self._kind}", "episodes", lambda job: len(job.episodes)
        )
        for job, info in self._context.workers.run(write_records, jobs, meter):
            update.add(job.name, info)
        if update.lacking.intersection(self._metadata):
            self._write_metadata(update)

    def _job(self, name: str, update: ExportUpdate) -> RecordsJob:
        uncached = (accepted for accepted in self._files[name] if not accepted.stores_jpegs)
        files = (file for accepted in uncached for file in accepted.episode.files())
        return RecordsJob(
            name=name,
            episodes=self._files[name],
            features=self._features,
            image=self._context.config.image,
            reader=self._reader,
            root=self._catalog.source.root,
            signatures={file: self._plan.fingerprints[file].signature for file in files},
            destination=update.destination,
        )

    def _write_metadata(self, update: ExportUpdate) -> None:
        """Writes TFDS's features.json and dataset_info.json, once all TFRecord files are there."""
        records = update.files.records
        splits = [
            {
                "name": split,
                "filepathTemplate": _TEMPLATE,
                "shardLengths": [str(len(episodes)) for episodes in files.values()],
                "numBytes": str(sum(records[name].size for name in files)),
            }
            for split, files in self._splits.items()
        ]
        info = {
            "name": self._name,
            "version": VERSION,
            # OpenVLA and Octo cache their statistics under a hash that covers this text.
            "description": f"Robot episodes, whose content has the key {self.key}.",
            "moduleName": "robodata_pipeline",
            "fileFormat": "tfrecord",
            "splits": splits,
        }
        contents = self._features.declaration(), info
        for name, content in zip(self._metadata, contents, strict=True):
            update.add(name, update.destination.put(name, [json_bytes(content)]))

    def _omissions(self) -> Iterator[str]:
        catalog, kind = self._catalog, self._kind
        yield from camera_omissions(catalog, kind)
        yield from column_omissions(catalog, self._columns, self._left_out, kind)
        if not catalog.validation:
            yield (
                "the rlds export has no `val` split, so OpenVLA and Octo will hold out the last 5% "
                "of its episodes themselves. To decide that here, set `validation_fraction`"
            )


def _record_inputs(accepted: Accepted) -> tuple[object, ...]:
    """Returns the values whose hash shows whether an episode's RLDS record must be rewritten.

    They follow from its content, so a change to another episode in its source files is none to it.
    """
    info, texts = accepted.info, [*accepted.texts.items()]
    digests = info.digest, info.frames_digest, info.exported_digest
    return accepted.number, accepted.episode.name, texts, info.tags, digests


def _in_files(stem: str, episodes: Sequence[Accepted]) -> dict[str, list[Accepted]]:
    """Divides a split's episodes among TFRecord files, and returns them by TFDS's file names."""
    groups = group_episodes(episodes, STEPS_IN_A_FILE)
    digits = max(5, len(str(len(groups))))
    return {
        f"{stem}-{index:0{digits}d}-of-{len(groups):0{digits}d}": group
        for index, group in enumerate(groups)
    }


def _why_unfit(key: str, column: Column, lacking: str | None) -> str | None:
    """Says why an RLDS dataset cannot hold a column, if it cannot."""
    if 0 in column.shape:
        return f"is {column}, and so holds no values"
    return None if column.is_text else lacking  # no number stands for "unknown"
