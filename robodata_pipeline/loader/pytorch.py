"""Adapts the dataset to PyTorch and its trainers. It is imported only if PyTorch is installed."""

import inspect
import warnings
from collections.abc import Iterator
from types import FrameType

import torch.distributed as group
from torch.utils.data import IterableDataset, get_worker_info

from robodata_pipeline.loader.dataset import Dataset
from robodata_pipeline.loader.passes import Caller, Passes, PassRecord, State, Worker
from robodata_pipeline.loader.sharing import SharedPassRecord

_LIGHTNING_LOOPS = "lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop"


class TorchDataset(Dataset, IterableDataset):  # type: ignore[misc]
    """A `Dataset` that is a PyTorch IterableDataset, and knows its ranks and workers."""

    def set_epoch(self, epoch: int) -> None:
        # A loader that Accelerate has prepared sets the epoch as each pass begins. It counts only
        # whole passes, so it would have a pass that stopped early read again.
        callers = list(_callers_in("accelerate.data_loader"))
        if any(frame.f_code.co_name == "__iter__" for frame in callers):
            if type(callers[0].f_locals.get("self")).__name__ != "IterableDatasetShard":
                return
            # Here each rank keeps a part of the same stream, so all must go by Accelerate's count.
            if epoch < self.epoch:
                warnings.warn(
                    f"Accelerate reads epoch {epoch} again, as it does after a pass that stops "
                    "early. For new samples, call the prepared loader's set_epoch on every rank.",
                    stacklevel=2,
                )
        super().set_epoch(epoch)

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
        siblings = info.num_workers, info.seed - info.id, self._passes_begun
        return Worker(info.id, info.num_workers, siblings)

    def _new_record(self, passes: Passes) -> PassRecord:
        return SharedPassRecord(passes)

    def _caller(self) -> Caller:
        """Finds how many epochs Lightning has done, and whether torchdata will drop this iterator.

        Neither library tells a dataset, so this inspects their variables on the call stack.
        """
        epochs_done, drops_pass = self._pickled_by  # for a spawned worker, whose stack is its own
        for frame in _callers_in(*_LIGHTNING_LOOPS):
            if frame.f_code.co_name == "run":
                epochs_done = frame.f_locals["self"].epoch_progress.current.processed
        # A StatefulDataLoader saved after a pass resumes that pass, and drops it for the next.
        for frame in _callers_in("torchdata."):
            if saved := frame.f_locals.get("next_iter_state"):
                drops_pass = saved["_iterator_finished"]
        return Caller(epochs_done, drops_pass)

    def _comes_from_loader(self, state: State) -> bool:
        """Tells whether a StatefulDataLoader, not the user, is calling `load_state_dict`.

        Without workers, only the call stack tells them apart.
        """
        for frame in _callers_in("torchdata."):
            whole = frame.f_locals.get("state_dict")
            if isinstance(whole, dict) and whole.get("dataset_state") is state:
                # Saved at a short last batch, the loader would read nothing, even of another
                # epoch. torchdata clears this flag in workers only, and has no hook for it.
                if fetcher := whole.get("fetcher_state"):
                    fetcher["fetcher_ended"] = False
                return True
        return self._worker() is not None


def _callers_in(*module_prefixes: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith(module_prefixes):
            yield frame
        frame = frame.f_back
