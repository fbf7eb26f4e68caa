"""Reads published datasets and mixtures for training. docs/training.md is the manual."""

from robodata_pipeline.loader.dataset import Dataset
from robodata_pipeline.loader.opening import open_dataset

__all__ = ["Dataset", "open_dataset"]
