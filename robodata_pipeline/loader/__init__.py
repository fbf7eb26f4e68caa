"""Reads published datasets and mixtures for training. docs/training.md is the manual."""

from robodata_pipeline.loader.dataset import Dataset
from robodata_pipeline.loader.indexed import IndexedDataset
from robodata_pipeline.loader.opening import open_dataset, open_indexed

__all__ = ["Dataset", "IndexedDataset", "open_dataset", "open_indexed"]
