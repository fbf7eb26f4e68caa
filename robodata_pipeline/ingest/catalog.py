"""Runs the `raw_episodes` stage, which caches and checks each selected episode or rules it out."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from robodata_pipeline.config.dataset import DatasetConfig
from robodata_pipeline.core.columns import Column
from robodata_pipeline.core.errors import RobodataError, counted, some_of
from robodata_pipeline.core.hashing import key_of, key_of_many
from robodata_pipeline.core.records import Sharing
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.core.versions import TRANSFORMS_VERSION
from robodata_pipeline.format.manifest import Curation, Skipped
from robodata_pipeline.format.where import Chosen
from robodata_pipeline.ingest import transforming
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.ingest.columns import DatasetColumns, settle_columns
from robodata_pipeline.ingest.context import Context
from robodata_pipeline.ingest.info import EpisodeInfo
from robodata_pipeline.ingest.instructions import TaskNumbering, texts_of
from robodata_pipeline.ingest.inventory import cached_infos, load_all
from robodata_pipeline.ingest.labels import labelled_info
from robodata_pipeline.ingest.plan import Plan
from robodata_pipeline.ingest.reader import Accepted, EpisodeReader
from robodata_pipeline.ingest.selection import is_held_out
from robodata_pipeline.ingest.transformed import (
    Result,
    as_transformed,
    count_removed,
    lost_outcomes,
    source_after_transforms,
)
from robodata_pipeline.ingest.units import check_units
from robodata_pipeline.ingest.validation import Loaded, RuledOut, validate

_CHECKED = "values-checked"  # the cache keeps the key of the last values that passed


@dataclass(frozen=True)
class Catalog:
    """A dataset's usable episodes by split, and those left out: the result of `raw_episodes`."""

    key: str
    source: SourceIndex  # what it says of the state and the action holds after the transforms
    train: list[Accepted]
    validation: list[Accepted]
    skipped: list[Skipped]
    failed: list[int]  # the numbers of those that the source marks so, which are left out
    dropped: list[int]  # by an edit or a transform
    recorded: list[Accepted]  # every sound episode, before its edit and the transforms
    curation: Curation
    slots: list[int | None]  # the source's camera for cam0, cam1, ...; None for an empty one
    tasks: dict[int, str]
    fps: float | None  # None where it is unknown, or differs between episodes
    warnings: list[str]
    columns: DatasetColumns
    sample_columns: dict[str, Column] = field(default_factory=dict)  # the entry's `columns`
    before_where: "Catalog | None" = None  # with the episodes that `where` leaves out
    chosen: Chosen | None = None  # which of those it keeps
    read: int = 0  # episodes whose steps were read just now
    decoded: int = 0  # episodes whose frames were decoded
    transformed: int = 0

    @cached_property
    def episodes(self) -> list[Accepted]:
        return self.train + self.validation if self.validation else self.train

    @property
    def cameras(self) -> list[int]:
        """Lists the indices of the source's colour cameras that become cam0, cam1 and so on."""
        return [index for index in self.slots if index is not None]

    @property
    def depth(self) -> list[int]:
        """Lists the indices of the source's cameras that become depth0, depth1 and so on."""
        return [index for index, camera in enumerate(self.source.cameras) if camera.is_depth]

    @property
    def widths(self) -> tuple[int, int]:
        return self.train[0].info.widths

    def reader(self, cache: Cache) -> EpisodeReader:
        return EpisodeReader.of(cache, self.source)

    def skipped_lines(self) -> list[str]:
        handles = {ref.number: ref.handle for ref in self.source.episodes} if self.skipped else {}
        return [f"skipped episode {handles[bad.episode]}: {bad.reason}" for bad in self.skipped]


# Evaluates the entry's `where`, which takes the measures that a later stage makes of a catalog.
Chooser = Callable[[Context, Catalog], Chosen]


def count_steps(episodes: list[Accepted]) -> int:
    return sum(episode.info.steps for episode in episodes)


def count_samples(episodes: list[Accepted]) -> int:
    return sum(episode.samples for episode in episodes)


def catalog_episodes(context: Context, plan: Plan, choose: Chooser, force: bool) -> Catalog:
    """Returns a catalog of a dataset's usable episodes by split, and of those left out.

    It first reads, checks, edits and transforms the selected episodes, unless they are cached.
    """
    infos, read, decoded = load_all(context, plan, force)
    sound, ruled_out = _accept(context.config, plan, infos)
    del infos  # `sound` has those that are still needed
    inputs = transforming.inputs_of(context.config, plan, sound)
    results, count = transforming.transform_all(context, plan.source, inputs, force)
    catalog = _chosen(context, plan, sound, ruled_out, _by_number(inputs, results), choose)
    key = _checks_key(context.config, plan, catalog, results)
    if key and key != context.cache.get(_CHECKED):
        _check_values(context, plan, catalog, [results[name] for name in inputs])
        context.cache.put(_CHECKED, key)
    return replace(catalog, read=read, decoded=decoded, transformed=count)


def cached_catalog(context: Context, plan: Plan, choose: Chooser) -> Catalog | str:
    """Returns a dataset's checked episodes if all are cached, or else says what work remains."""
    infos, pending = cached_infos(context.cache, plan)
    if pending:
        return f"{counted(len(pending), 'episode')} new, changed or not in the cache"
    sound, ruled_out = _accept(context.config, plan, infos)
    inputs = transforming.inputs_of(context.config, plan, sound)
    results = transforming.cached_results(context.cache, inputs)
    if lacking := len(inputs) - len(results):
        return f"{counted(lacking, 'episode')} to transform"
    catalog = _chosen(context, plan, sound, ruled_out, _by_number(inputs, results), choose)
    key = _checks_key(context.config, plan, catalog, results)
    if key and key != context.cache.get(_CHECKED):
        return "its episodes, their values or their labels have changed"
    return catalog


def _check_values(context: Context, plan: Plan, catalog: Catalog, results: list[Result]) -> None:
    """Raises if a transform rejects the data, or pooled datasets seem to differ in units.

    Both checks look at several episodes together.
    """
    config, cache = context.config, context.cache
    transforming.check_doubted(config, cache, plan.source.action, results)
    episodes = [(accepted.episode, accepted) for accepted in catalog.episodes]
    check_units(config, episodes, catalog.reader(cache).read)


def _checks_key(
    config: DatasetConfig, plan: Plan, catalog: Catalog, results: Mapping[str, Result]
) -> str | None:
    """Returns a cache key for the checks of transforms and units that span several episodes.

    The checks need not run again while the key is the same. Returns None if none applies.
    """
    doubted = sorted(key for key, result in results.items() if result.doubted)
    if not doubted and not plan.source.episodes[0].member:
        return None
    return key_of(TRANSFORMS_VERSION, doubted, catalog.key, config.format_options.get("pool_units"))


def _by_number(
    inputs: Mapping[str, transforming.Input], results: Mapping[str, Result]
) -> dict[int, Result]:
    return {given.accepted.number: results[key] for key, given in inputs.items()}


def _accept(
    config: DatasetConfig, plan: Plan, infos: Mapping[int, EpisodeInfo]
) -> tuple[list[Accepted], RuledOut]:
    """Returns the usable episodes, and the numbers of the bad and the failed ones.

    Raises if too many are bad.
    """
    loaded = [(planned.episode, infos[planned.key]) for planned in plan.episodes]
    ruled_out = validate(plan.source, config, loaded, plan.edits.dropped())
    left_out, sound, shared = ruled_out.numbers, [], Sharing()
    for at, (episode, info) in enumerate(loaded):
        if episode.number not in left_out:
            info = labelled_info(episode, info, config.columns, shared)
            texts = shared(texts_of(episode, info, config))
            accepted = Accepted.of(plan.episodes[at], info, texts, config.fps or episode.fps)
            plan.episodes[at] = accepted  # it says all the same, so one record is enough
            sound.append(accepted)
    return sound, ruled_out


def _chosen(
    context: Context,
    plan: Plan,
    sound: list[Accepted],
    ruled_out: RuledOut,
    results: Mapping[int, Result],
    choose: Chooser,
) -> Catalog:
    """Returns a dataset's usable episodes by split, filtered by any SQL `where` condition.

    The resulting `Catalog` also lists the bad, failed and dropped episodes.
    """
    config = context.config
    catalog = whole = _catalog(config, plan, sound, ruled_out, results)
    if config.where:
        chosen = choose(context, whole)
        chosen.check_any()
        pairs = zip(whole.episodes, chosen.kept, strict=True)
        unwanted = {accepted.number for accepted, is_kept in pairs if not is_kept}
        wanted = [accepted for accepted in sound if accepted.number not in unwanted]
        catalog = _catalog(config, plan, wanted, ruled_out, results)
        catalog = replace(catalog, before_where=whole, chosen=chosen)
    return replace(catalog, sample_columns=catalog.columns.for_samples(config.columns))


def _catalog(
    config: DatasetConfig,
    plan: Plan,
    sound: list[Accepted],
    ruled_out: RuledOut,
    results: Mapping[int, Result],
) -> Catalog:
    """Returns the train and validation episodes left after edits and transforms.

    The catalog also lists the episodes that were left out, and warnings.
    """
    source, key_widths, by_edit = plan.source, None, plan.edits.dropped()
    gone = Result([(0, 0)] * (1 + len(config.transforms)), None)
    results = {**results, **dict.fromkeys(by_edit, gone)}
    touched = [(episode, results[episode.number]) for episode in sound if episode.number in results]
    if config.transforms:
        source, key_widths = source_after_transforms(config, source, touched)
    elif touched:  # the source's statistics are of other steps
        source = replace(source, prefers_shipped_stats=False)
    kept = []
    for accepted in sound:
        if accepted.number not in results:
            kept.append(accepted)
        elif made := results[accepted.number].made:
            kept.append(as_transformed(accepted, made, key_widths))
    dropped = [
        planned.number
        for planned in plan.episodes
        if planned.number in results and not results[planned.number].made
    ]
    faults = {number: fault for number, fault in ruled_out.faults.items() if number not in by_edit}
    curation = Curation(edits=plan.edits.records(), removed=count_removed(config, touched))

    instructions = TaskNumbering(source.tasks, config.prompts, config.shuffle == "groups")
    train: list[Accepted] = []
    validation: list[Accepted] = []
    shared = Sharing()
    for accepted in kept:
        tasks = {task: instructions.number(task, text) for task, text in accepted.texts.items()}
        seed, fraction = config.validation_seed, config.validation_fraction
        side = validation if is_held_out(accepted.episode, fraction, seed) else train
        is_same = [*tasks.items()] == [*accepted.tasks.items()]
        side.append(accepted if is_same else replace(accepted, tasks=shared(tasks)))
    if not train:
        raise RobodataError("every episode fell to validation. Lower `validation_fraction`.")

    as_recorded = [accepted for accepted in sound if accepted.number not in by_edit]
    warnings = oddities(source, [(accepted.episode, accepted.info) for accepted in as_recorded])
    warnings += repeated_states([(episode.episode, episode.info) for episode in kept])
    if config.validation_fraction and not validation:
        warnings.append("no episode fell to validation; raise `validation_fraction` to get some")
    if not any(instructions.texts.values()):
        warnings.append(
            "the source has no instructions, so task.txt is empty; `prompts` gives some"
        )
    elif mute := [each.episode.handle for each in kept if not all(each.texts.values())]:
        warnings.append(
            f"an instruction is lacking in {counted(len(mute), 'episode')} ({some_of(mute, 3)}); "
            "an edit gives one to an episode, and `prompts` to all"
        )
    if config.fps and (own := {accepted.episode.fps for accepted in kept} - {None, config.fps}):
        warnings.append(
            f"`fps: {config.fps:g}` stands in for the source's own {own.pop():g}; no step is "
            "added or dropped for it"
        )
    if unused := (config.paraphrases or {}).keys() - instructions.texts.values():
        listed = some_of([repr(text) for text in sorted(unused)])
        warnings.append(f"`paraphrases` has {listed}, which is no episode's instruction")
    warnings += lost_outcomes(config, touched)
    types = {accepted.episode.handle: accepted.info.column_types for accepted in kept}
    columns = settle_columns(source.columns, types)
    rates = {accepted.fps for accepted in kept}
    texts = dict(sorted(instructions.texts.items()))
    content = (
        ((e.number, e.episode.name, e.info.digest, e.tasks) for e in side)
        for side in (train, validation)
    )
    return Catalog(
        key=key_of_many(content, texts, sorted(faults), ruled_out.failed),
        source=source,
        train=train,
        validation=validation,
        skipped=[Skipped(episode=at, reason=reason) for at, reason in faults.items()],
        failed=ruled_out.failed,
        dropped=dropped,
        recorded=sound,
        curation=curation,
        slots=_slots(config, source, kept),
        tasks=texts,
        fps=rates.pop() if len(rates) == 1 else None,
        warnings=plan.warnings + warnings,
        columns=columns,
    )


def _slots(config: DatasetConfig, source: SourceIndex, kept: list[Accepted]) -> list[int | None]:
    """Returns which source camera becomes cam0, cam1 and so on, with None for an empty one."""
    infos = [accepted.info for accepted in kept]
    slots: list[int | None] = [
        at if any(info.images[at] or info.placeholders[at] for info in infos) else None
        for at, camera in enumerate(source.cameras)
        if not camera.is_depth
    ]
    if None not in (config.cameras or ()):
        return [at for at in slots if at is not None]
    return [None if name is None else slots.pop(0) for name in config.cameras or ()]


def repeated_states(loaded: Loaded) -> list[str]:
    """Warns of the episodes whose action only repeats their state, if there are any."""
    if not (numbers := [episode.handle for episode, info in loaded if info.repeats_state]):
        return []
    return [
        f"in episode {some_of(numbers)}, the action repeats the state of the same step, so a "
        "policy would learn to stand still. Set `action` to the commands, or to `next_state`"
    ]


def oddities(source: SourceIndex, loaded: Loaded) -> list[str]:
    """Returns warnings about what is unusual in usable episodes, such as missing images."""
    numbers = defaultdict(list)
    for episode, info in loaded:
        for note in info.notes:
            numbers[note].append(episode.handle)
    warnings = [f"in episode {some_of(found)}, {note}" for note, found in numbers.items()]
    for index, camera in enumerate(source.cameras):
        others = [info for _, info in loaded if not info.placeholders[index]]
        if black := len(loaded) - len(others):
            warnings.append(
                f"camera '{camera.key}' is a black placeholder in {counted(black, 'episode')}, "
                "whose samples have no image from it"
            )
        images = sum(info.images[index] for info in others)
        steps = sum(info.steps for info in others)
        if 0 < images < steps:
            warnings.append(
                f"camera '{camera.key}' has no image in {counted(steps - images, 'step')}"
            )
    return warnings
