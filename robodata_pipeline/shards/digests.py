"""Hashes each episode's values, frames and instructions apart, for a version's digests.bin."""

import numpy as np
from xxhash import xxh3_64_intdigest

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.hashing import key_of
from robodata_pipeline.format.digests import EPISODE_DIGESTS
from robodata_pipeline.ingest.catalog import Catalog
from robodata_pipeline.ingest.reader import Accepted


def episode_digests(config: DatasetConfig, catalog: Catalog) -> bytes:
    """Returns the content of digests.bin: each episode's hashes, in order of episode number."""
    exports_columns = any(export.reads_every_column for export in config.exports.values())
    pictures = ""
    if not config.stores_jpegs:  # only JPEGs are hashed after they are cropped and scaled
        cameras = [camera.cache_key for camera in catalog.source.cameras]
        pictures = key_of(config.image.size, config.image.quality, cameras) if cameras else ""

    def record(accepted: Accepted) -> tuple[int, ...]:
        info, texts = accepted.info, [text or "" for text in accepted.texts.values()]
        starts = [list(steps) for steps in accepted.sample_ranges or ()]
        return (
            _hash(info.arrays_digest, info.packed_digest, starts),
            _hash(info.exported_digest) if exports_columns else 0,
            _hash(info.frames_digest, pictures),
            _hash(info.switches_digest, texts),
        )

    ordered = sorted(catalog.episodes, key=lambda accepted: accepted.number)
    return np.fromiter(map(record, ordered), EPISODE_DIGESTS, len(ordered)).tobytes()


def _hash(*parts: object) -> int:
    return xxh3_64_intdigest(ascii(parts).encode())
