"""Settles which episodes are in: the rules that compare an episode with the rest."""

from collections.abc import Sequence

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.source import NO_TASK, EpisodeRef, SourceIndex
from robodata_pipeline.ingest.bad_episodes import commonest, other_widths
from robodata_pipeline.ingest.load import EpisodeInfo


def find_faults(
    source: SourceIndex, config: DatasetConfig, loaded: Sequence[tuple[EpisodeRef, EpisodeInfo]]
) -> dict[int, str]:
    """Why each bad episode is bad, by its number."""
    sound = [info for _, info in loaded if not info.fault]
    widths = commonest([(info.state_width, info.action_width) for info in sound])
    sizes = {
        index: commonest([tuple(size) for info in sound for size in info.image_sizes[index]])
        for index, camera in enumerate(source.cameras)
        if camera.one_size
    }

    def fault_of(episode: EpisodeRef, info: EpisodeInfo) -> str | None:
        if info.fault:
            return info.fault
        if (info.state_width, info.action_width) != widths:
            return other_widths((info.state_width, info.action_width), widths)
        for index, usual in sizes.items():
            for height, width in info.image_sizes[index]:
                if (height, width) != usual:
                    return (
                        f"its {source.cameras[index].key} is {width}x{height} where the rest are "
                        f"{usual[1]}x{usual[0]} (`image: {{size: ...}}` brings all to one size)"
                    )
        for task in info.tasks if episode.tasks and not config.prompts else ():
            if episode.text_of(task, info.texts) is None:
                if task == NO_TASK:
                    return "its table has no task_index, and the listing gives it no single task"
                return f"its task {task} is not in the source's list of tasks"
        if episode.listed_tasks and not config.prompts:
            texts = [episode.text_of(task, info.texts) for task in info.tasks]
            if set(texts).isdisjoint(episode.listed_tasks):
                return (
                    f"its task is {texts[0]!r} by its table, but {episode.listed_tasks[0]!r} by "
                    "the listing. Mend the one that is wrong, or set `prompts`"
                )
        return None

    faults = ((episode.number, fault_of(episode, info)) for episode, info in loaded)
    return {number: fault for number, fault in faults if fault}
