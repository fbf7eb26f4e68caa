"""The dataset as PyTorch knows it. Imported only where PyTorch is installed."""

from typing import Any

import torch
import torch.distributed as group
from torch.utils.data import IterableDataset, get_worker_info

from robodata_pipeline.loader.dataset import Dataset


class TorchDataset(Dataset, IterableDataset):  # type: ignore[misc]
    def _group_ranks(self) -> tuple[int, int] | None:
        started = group.is_available() and group.is_initialized()
        return (group.get_rank(), group.get_world_size()) if started else None

    def _worker(self) -> tuple[int, int] | None:
        worker = get_worker_info()
        return (worker.id, worker.num_workers) if worker else None

    def _shareable(self, numbers: list[int]) -> Any:
        """So that `set_epoch` reaches persistent workers."""
        return torch.tensor(numbers, device="cpu").share_memory_()
