"""The dataset as PyTorch knows it. Imported only where PyTorch is installed."""

import inspect

import torch.distributed as group
from torch.utils.data import IterableDataset, get_worker_info

from robodata_pipeline.loader.dataset import Dataset
from robodata_pipeline.loader.passes import Passes, PassRecord, State, Worker
from robodata_pipeline.loader.sharing import SharedPassRecord


class TorchDataset(Dataset, IterableDataset):  # type: ignore[misc]
    def _group_ranks(self) -> tuple[int, int] | None:
        started = group.is_available() and group.is_initialized()
        return (group.get_rank(), group.get_world_size()) if started else None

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
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if not frame.f_globals.get("__name__", "").startswith("torchdata."):
                continue
            whole = frame.f_locals.get("state_dict")
            if isinstance(whole, dict) and whole.get("dataset_state") is state:
                # Saved at a short last batch, the loader would read nothing, even of another
                # epoch. torchdata clears this flag in workers only, and has no hook for it.
                if fetcher := whole.get("fetcher_state"):
                    fetcher["fetcher_ended"] = False
                return True
        return self._worker() is not None
