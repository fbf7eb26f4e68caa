"""Settles which episodes are in: the rules that compare an episode with the rest."""

from collections.abc import Sequence

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.source import NO_TASK, Episode, Source
from robodata_pipeline.ingest.bad_episodes import commonest, other_widths
from robodata_pipeline.ingest.load import Finding


def find_faults(
    source: Source, config: DatasetConfig, examined: Sequence[tuple[Episode, Finding]]
) -> dict[int, str]:
    """Why each bad episode is bad, by its number."""
    sound = [finding for _, finding in examined if not finding.fault]
    widths = commonest([(finding.state_width, finding.action_width) for finding in sound])
    sizes = {
        index: commonest([tuple(size) for finding in sound for size in finding.image_sizes[index]])
        for index, camera in enumerate(source.cameras)
        if camera.one_size
    }

    def fault_of(episode: Episode, finding: Finding) -> str | None:
        if finding.fault:
            return finding.fault
        if (finding.state_width, finding.action_width) != widths:
            return other_widths((finding.state_width, finding.action_width), widths)
        for index, usual in sizes.items():
            for height, width in finding.image_sizes[index]:
                if (height, width) != usual:
                    return (
                        f"its {source.cameras[index].key} is {width}x{height} where the rest are "
                        f"{usual[1]}x{usual[0]} (`image: {{size: ...}}` brings all to one size)"
                    )
        for task in finding.tasks if episode.tasks and not config.prompts else ():
            if episode.text_of(task, finding.texts) is None:
                if task == NO_TASK:
                    return "its table has no task_index, and the listing gives it no single task"
                return f"its task {task} is not in the source's list of tasks"
        return None

    faults = ((episode.number, fault_of(episode, finding)) for episode, finding in examined)
    return {number: fault for number, fault in faults if fault}
