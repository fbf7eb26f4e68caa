"""Describes a dataset of recordings: its episodes, and its topics as columns and images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low

from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.source import as_fps
from robodata_pipeline.sources.arrays import NEXT_STATE
from robodata_pipeline.sources.bags import SUFFIXES, Bags, SyncSettings, keys, topics
from robodata_pipeline.sources.bags.indexes import with_indexes
from robodata_pipeline.sources.bags.listing import Survey, survey_topics
from robodata_pipeline.sources.bags.reading import ReadPlan, RecordingReader, TopicFrames
from robodata_pipeline.sources.bags.recordings import BagFiles, find_recordings
from robodata_pipeline.sources.bags.series import Key
from robodata_pipeline.sources.bags.tags import tags_of
from robodata_pipeline.sources.base import ScanRequest
from robodata_pipeline.sources.description import Description, Keys, ListedEpisode, Selection
from robodata_pipeline.sources.image_arrays import Levels
from robodata_pipeline.sources.labels import usual_instruction
from robodata_pipeline.sources.tracks import ByIndex
from robodata_pipeline.sources.walk import number_in
from robodata_pipeline.storage.fingerprints import signature_of

# Recorders end a name in the time of day, whose seconds are no episode number.
_DATED = re.compile(r"\d*([-_T:]\d\d){3}(_\d+)?$")


class BagDescription(Description):
    """The episodes, columns and cameras found in ROS bags or MCAP files, one episode to a bag."""

    is_interleaved = True
    usual_state = usual_action = ()  # the usual action depends on the state, so `spell_out` tells
    _wanted: ReadPlan  # once `place_steps` has been called

    def __init__(self, request: ScanRequest, options: Bags) -> None:
        self.root, files = find_recordings(request.path)
        if not files:
            raise RobodataError(f"{request.path} holds no recording ({', '.join(SUFFIXES)}).")
        self._sync, self._fps = options.sync or SyncSettings(), request.fps
        cached_map = request.cached_map
        recordings, self._warnings = with_indexes(self.root, files, options.join_parts, cached_map)
        self._survey = survey = survey_topics(self.root, recordings, self._sync.clock, cached_map)
        if not survey.topics:
            raise _nothing_to_read(self.root, recordings, survey)
        self.episodes = [
            ListedEpisode(
                name=recording.name,
                place=recording,
                number=number_in(_DATED.sub("-", recording.name)),
                fault=recording.fault or survey.faults.get(recording.name),
                tags=tags_of(recording.labels),
            )
            for recording in recordings
        ]
        self.overview = topics.table_of(survey)
        self.images = topics.find_images(survey)
        others = [topic for topic in survey.topics.values() if topic.name not in self.images]
        self._keys = {key.text: key for topic in others for key in topics.keys_of(topic)}
        self.columns = {text: keys.column_of(key) for text, key in self._keys.items()}
        plumbing = {topic.name for topic in others if topics.is_plumbing(topic)}
        self.bookkeeping = tuple(text for text, key in self._keys.items() if key.topic in plumbing)
        self.unreadable_columns = {
            topic.name: topic.problem
            for topic in others
            if topic.problem and not topic.kind and topic.name not in plumbing
        }
        # A topic outranks any label as the usual instruction, since it can change on the way.
        has_usual_topic = usual_instruction(topic.name for topic in others if topic.kind == "text")
        if options.instruction or not has_usual_topic:
            self.text_tags = tuple(survey.labels)

    def spell_out(self, state: Keys, action: Keys, columns: Keys) -> tuple[Keys, Keys]:
        known, usual = self._survey.topics, self._survey.usual
        for text in set(columns) - self._keys.keys():
            with suppress(RobodataError):  # the resolver will say what there is
                self._offer([keys.find_key(text, known, "columns")], [()])
        state = state or keys.evident_state([known[name] for name in usual])
        of_state = [keys.find_key(text, known, "state") for text in state]
        texts, of_action = action or (keys.evident_action(known, usual, of_state),), []
        if texts != (NEXT_STATE,):
            of_action = [keys.find_key(text, known, "action") for text in texts]
            of_action = [keys.in_order_of(of_state, key) for key in of_action]
        elif not action:
            self._warnings.append(
                "no topic holds commands, so each step's action is the next state; "
                "`action: next_state` confirms it"
            )
        action = self._offer(of_action, keys.dimension_names(of_action)) or (NEXT_STATE,)
        return self._offer(of_state, keys.dimension_names(of_state)), action

    def _offer(self, found: Sequence[Key], names: Sequence[Keys]) -> Keys:
        """Adds fields of ROS topics to the dataset's columns, and returns their keys."""
        for key, own in zip(found, names, strict=True):
            self._keys[key.text] = key
            self.columns = {**self.columns, key.text: keys.column_of(key, own)}
        return tuple(key.text for key in found)

    def place_steps(self, selection: Selection) -> float:
        sync, known = self._sync, self._survey.topics
        state = tuple(self._keys[text] for text in selection.state)
        action = tuple(self._keys[text] for text in selection.action)
        if isinstance(sync.max_age, dict):
            max_ages = {
                keys.find_topic(name, known, "sync.max_age")[0].name: seconds
                for name, seconds in sync.max_age.items()
            }
        else:
            placing = *(key.topic for key in state + action), *selection.cameras
            max_ages = dict.fromkeys(placing, sync.max_age) if sync.max_age else {}
        vectors = selection.state + selection.action
        self._wanted = ReadPlan(
            state=state,
            action=action,
            cameras=tuple(
                (name, known[name].label if name in selection.depth else "")
                for name in selection.cameras
            ),
            carried=tuple(self._keys[text] for text in selection.columns if text not in vectors),
            instruction=selection.instruction,
            fps=self._fps or self._usual_rate(selection.cameras, state),
            clock=sync.clock,
            max_ages=tuple(max_ages.items()),
            trim_start=sync.trim_start,
            trim_end=sync.trim_end,
        )
        return self._wanted.fps

    def _usual_rate(self, cameras: Keys, state: Sequence[Key]) -> float:
        """Returns the slowest camera's rate, or else the median rate of the state's dimensions."""
        known = self._survey.topics
        rates = {name: as_fps(known[name].rate) for name in cameras}
        if not cameras:
            of_dimensions = (
                known[key.topic].joint_rates.get(key.path, {}).get(name, known[key.topic].rate)
                for key in state
                for name in key.names
            )
            rates[state[0].topic] = as_fps(median_low([*filter(None, of_dimensions)] or [0]))
        for name, rate in rates.items():
            if rate is None:
                raise RobodataError(f"the rate of {name} is unclear. Set `fps`.")
        return min(filter(None, rates.values()))

    def reader(self, episode: ListedEpisode, selection: Selection) -> tuple[RecordingReader, int]:
        return RecordingReader(episode.place, self._wanted), 0

    def track(self, episode: ListedEpisode, key: str, levels: Levels | None) -> ByIndex:
        cameras = dict(self._wanted.cameras)
        stream = TopicFrames(episode.place, key, cameras[key])
        return ByIndex((stream,), key, column=list(cameras).index(key))

    def warnings(self, selection: Selection) -> list[str]:
        return self._warnings


def _nothing_to_read(root: Path, recordings: Sequence[BagFiles], survey: Survey) -> RobodataError:
    """Returns the error for a dataset in which no bag can be read, with the reason for each."""
    lines = []
    for recording in recordings[: topics.MOST_LISTED]:
        missing = [file for file in recording.files if not signature_of(root, file)]
        lacking = f"missing {some_of(missing)}" if missing else "empty"
        fault = recording.fault or survey.faults.get(recording.name) or lacking
        lines.append(f"  {recording.name}: {fault}")
    return RobodataError(
        "\n".join(["no recording can be read:", *lines, "Mend or fetch their files."])
    )
