"""Works through a remote source that is larger than its download budget, a part at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from robodata_pipeline.core.errors import RobodataError, human_bytes, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.storage.locking import locked

if TYPE_CHECKING:
    from robodata_pipeline.sources.remote.budget import BudgetedCopy

Item = TypeVar("Item")


class _Turn(NamedTuple, Generic[Item]):
    """Some episodes or cameras to convert together, and the remote files that they are in."""

    items: list[Item]
    files: set[str]


def in_turns(
    context: Context,
    root: Path,
    items: list[Item],
    files_of: Callable[[Item], Iterable[str]],
    convert: Callable[[list[Item]], None],
) -> None:
    """Calls `convert` on episodes or their cameras, while the files that they need are on the disk.

    Without a `download_budget`, one call gets all `items`. With one, each call gets those whose
    files fit in half the budget, and the next call's files are downloaded meanwhile. Items that
    share a file should be next to each other in the list, or that file is downloaded again.
    """
    budget = context.config.budget
    if not items:
        return
    if not budget:
        convert(items)
        return
    from robodata_pipeline.sources.remote.budget import BudgetedPath

    copy, folder = BudgetedPath(root).locate()

    def names_of(item: Item) -> set[str]:
        return set(filter(copy.is_transient, (f"{folder}/{file}" for file in files_of(item))))

    with locked(context.config.path, context.progress):
        room = budget - copy.permanent_bytes()
        turns = list(_divide(items, names_of, copy, room))
        total = copy.size_of(set[str]().union(*(turn.files for turn in turns)))
        if context.reviewing and total > budget:
            raise RobodataError(
                f"looking at its episodes takes a download of {human_bytes(total)}, which a build "
                f"would repeat. Run `robodata build {context.name}` first, or choose some with "
                "`episodes.include`."
            )
        sizes = [copy.size_of(turn.files) for turn in turns]
        following = [*(turn.files for turn in turns[1:]), set()]
        with context.progress.task("Fetching and converting", sum(sizes), "B") as advance:
            for turn, size, files in zip(turns, sizes, following, strict=True):
                ahead = files if copy.size_of(turn.files | files) <= room else set()
                copy.release(keeping=turn.files | ahead)
                copy.snapshot.fetch(turn.files, context.progress)
                with copy.snapshot.fetching(ahead, Progress()):
                    convert(turn.items)
                advance(size)
        copy.release(keeping=())


def _divide(
    items: list[Item], names_of: Callable[[Item], set[str]], copy: "BudgetedCopy", room: int
) -> Iterator[_Turn[Item]]:
    """Splits episodes, in order, into groups whose remote files take half of `room` bytes at most.

    An episode whose own files are larger shares its group only with those in the same files.
    """
    turn, size = _Turn[Item]([], set()), 0
    for item in items:
        names = names_of(item)
        if (own := copy.size_of(names)) > max(room, 0):
            raise RobodataError(
                f"one episode needs {some_of(sorted(names), 3)} at once, which is "
                f"{human_bytes(own)}. Beside metadata, `download_budget` leaves "
                f"{human_bytes(max(room, 0))}. Raise it, or run `robodata gc` to delete the "
                "metadata of the source's earlier revisions."
            )
        added = copy.size_of(names - turn.files)
        if added and size and size + added > room / 2:
            yield turn
            turn, size, added = _Turn([], set()), 0, own
        turn.items.append(item)
        turn.files.update(names)
        size += added
    yield turn
