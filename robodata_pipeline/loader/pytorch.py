"""The dataset as PyTorch knows it. Imported only where PyTorch is installed."""

import inspect
from collections.abc import Iterator
from types import FrameType

import torch.distributed as group
from torch.utils.data import IterableDataset, get_worker_info

from robodata_pipeline.loader.dataset import Dataset
from robodata_pipeline.loader.passes import Passes, PassRecord, State, Worker
from robodata_pipeline.loader.sharing import SharedPassRecord


class TorchDataset(Dataset, IterableDataset):  # type: ignore[misc]
    def _known_ranks(self) -> tuple[int, int] | None:
        # A loader that Accelerate has prepared divides what it is given among the ranks, and tells
        # the dataset nothing. A forked worker still has it on its stack.
        if any(_callers_in("accelerate.data_loader")):
            return 0, 1
        if not self._given_ranks and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return self._given_ranks

    def _worker(self) -> Worker | None:
        info = get_worker_info()
        if info is None:
            return None
        # New workers get a new base seed, and persistent ones count their passes alike.
        return Worker(info.id, info.num_workers, (info.seed - info.id, self._passes_begun))

    def _new_record(self) -> PassRecord:
        return SharedPassRecord(Passes())

    def _comes_from_loader(self, state: State) -> bool:
        """Without workers, only the call stack tells a StatefulDataLoader from the user."""
        for frame in _callers_in("torchdata."):
            whole = frame.f_locals.get("state_dict")
            if isinstance(whole, dict) and whole.get("dataset_state") is state:
                # Saved at a short last batch, the loader would read nothing, even of another
                # epoch. torchdata clears this flag in workers only, and has no hook for it.
                if fetcher := whole.get("fetcher_state"):
                    fetcher["fetcher_ended"] = False
                return True
        return self._worker() is not None


def _callers_in(module_prefix: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(module_prefix):
            yield frame
        frame = frame.f_back
