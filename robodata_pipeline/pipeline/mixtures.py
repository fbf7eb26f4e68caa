"""Publishes a mixture: a file that names its datasets' current versions and their weights."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from robodata_pipeline.config.mixture import Part
from robodata_pipeline.config.project import Project
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.inputs import Inputs
from robodata_pipeline.format.manifest import FORMAT_VERSION, Manifest, NoManifest
from robodata_pipeline.format.mixture import (
    LINED_UP_VERSION,
    MIXTURE,
    Member,
    Mixture,
    mixed_columns,
)
from robodata_pipeline.media.geometry import Size
from robodata_pipeline.pipeline.lining_up import camera_places, dimension_places
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.publish.labels import check_label
from robodata_pipeline.storage.folder import Folder

_ALIKE_RATES = 1.05  # as 29.97 and 30 Hz are


class _Taken(NamedTuple):
    """The episodes that one part of a mixture takes of one dataset."""

    dataset: str
    part: Part
    samples: int  # for training
    # By number, how many training samples each has. None stands for all.
    episodes: dict[int, int] | None = None


@dataclass(frozen=True)
class Mixed:
    """The result of publishing a weighted mix of datasets: the mixture and its saved file.

    `is_new` tells whether it differs from the one published before.
    """

    mixture: Mixture
    file: Folder
    is_new: bool


def publish_mixture(project: Project, name: str, progress: Progress) -> Mixed:
    from robodata_pipeline.pipeline.leaks import check_no_leak  # slow to load, for `status`

    with about(name), ExitStack() as locks:
        # Locked, so that `gc` cannot delete a version that is read here but not yet named.
        outputs = [project_output(project, member) for member in sorted(project.mixture(name))]
        for output in outputs:
            locks.enter_context(output.lock(progress))
        mixture = draft_mixture(project, name)
        check_no_leak(project, mixture, progress)
        is_new = mixture != published_mixture(project.output / name)
        if is_new:
            for output in outputs:
                output.check_lock()
            (project.output / name).write(MIXTURE, mixture.to_bytes())
    return Mixed(mixture, project.output / name / MIXTURE, is_new)


def published_mixture(folder: Folder) -> Mixture | None:
    try:
        return Mixture.load(folder / MIXTURE)
    except NoManifest:
        return None


def keep_mixture(project: Project, name: str, label: str, progress: Progress) -> Folder:
    """Copies a published mixture.json to a folder that no build changes, and returns that folder.

    `gc` spares the versions that any mixture in the output names, so a long run can go on with it.
    """
    with about(name), ExitStack() as locks:
        folder, mixture = _kept_folder(project, name, label), Mixture.load(project.output / name)
        if MIXTURE in folder.children() and Mixture.load(folder) != mixture:
            raise RobodataError(
                f"the label {label} names an earlier mixture already, and checkpoints may rely on "
                "that. Choose another, or first take it away with --remove."
            )
        for dataset, (member, *_) in sorted(mixture.by_dataset().items()):
            output = project_output(project, dataset)
            locks.enter_context(output.lock(progress))
            if not output.installed(member.version):
                raise RobodataError(f"{dataset}'s version {member.version} is gone. Build {name}.")
        folder.write(MIXTURE, mixture.to_bytes())
    return folder


def stop_keeping_mixture(project: Project, name: str, label: str) -> None:
    """Deletes the copy of a mixture.json that has this label, so `gc` may delete its versions."""
    with about(name):
        folder = _kept_folder(project, name, label)
        if MIXTURE not in folder.children():
            raise RobodataError(f"nothing is kept as {label!r}, since {folder} has no {MIXTURE}.")
        project.output.remove([f"{folder.name}/{MIXTURE}"])


def _kept_folder(project: Project, name: str, label: str) -> Folder:
    """Returns the folder of a labelled mixture. It lies beside the datasets, as any mixture does.

    No name in datasets.yaml has a dot, so none can take it.
    """
    check_label(label)
    check_label(f"{name}.{label}")  # or the label "json" would make it pass for a file
    return project.output / f"{name}.{label}"


def draft_mixture(project: Project, name: str) -> Mixture:
    """Returns a mixture's record of its datasets' published versions, without writing it."""
    config = project.mixture_config(name)
    manifests = {member: Manifest.load(project.output / member) for member in project.mixture(name)}
    if bare := [member for member, manifest in manifests.items() if not manifest.shards]:
        raise RobodataError(
            f"a mixture needs shards. Build {some_of(bare)} with `shards: true` or `video`."
        )
    taken, warnings = list[_Taken](), list[str]()
    for part in config.parts:
        taken += _take(project, part, manifests, warnings)
    manifests = {own.dataset: manifests[own.dataset] for own in taken}
    mixed_columns([*manifests.values()])  # refused now, and not when training starts
    state = dimension_places("state", config.state, manifests)
    action = dimension_places("action", config.action, manifests)
    cameras = camera_places(config.cameras, manifests)
    sizes = {
        dataset: {
            size
            for size, slot in zip(manifest.image_sizes, cameras.by_dataset[dataset], strict=True)
            if slot is not None
        }
        for dataset, manifest in manifests.items()
    }
    image_size = _largest(set().union(*sizes.values()))
    chunk = min(manifest.chunk for manifest in manifests.values())
    warnings += [*state.warnings, *action.warnings, *cameras.warnings]
    warnings += _differences(manifests, chunk, sizes, image_size)
    if not (config.state and config.action):
        warnings += _shared_embodiments(manifests)
    members = [
        Member(
            name=own.dataset,
            version=manifests[own.dataset].version,
            weight=own.part.weight * own.samples**config.size_exponent,
            samples=own.samples,
            where=own.part.where,
            episodes=[*own.episodes] if own.episodes else None,
            slots=cameras.by_dataset[own.dataset],
            state_places=state.by_dataset[own.dataset] if config.state else None,
            action_places=action.by_dataset[own.dataset] if config.action else None,
            inputs=Inputs.of(manifests[own.dataset]),
        )
        for own in taken
    ]
    is_plain = len(members) == len(manifests) and not (
        config.state or config.action or config.cameras or any(own.episodes for own in taken)
    )
    return Mixture(
        format_version=FORMAT_VERSION if is_plain else LINED_UP_VERSION,
        name=name,
        datasets=members,
        samples=_distinct_samples(taken),
        chunk=chunk,
        state_dim=state.width,
        action_dim=action.width,
        cameras=cameras.width,
        state_names=config.state,
        action_names=config.action,
        camera_names=config.cameras,
        image_size=image_size,
        warnings=warnings,
    )


def _take(
    project: Project, part: Part, manifests: Mapping[str, Manifest], warnings: list[str]
) -> list[_Taken]:
    """Finds the episodes that a mixture's part takes of each dataset that it names.

    It adds to `warnings` what the part's `where` leaves out for lack of a tag, or altogether.
    """
    datasets = part.matches(manifests)
    if not part.where:
        return [_Taken(name, part, manifests[name].samples) for name in datasets]
    # Slow to load, for `status`.
    from robodata_pipeline.loader.contents import open_version
    from robodata_pipeline.loader.slicing import episodes_where

    versions = [open_version(project.output / name / manifests[name].version) for name in datasets]
    subject, taken, empty = f"the part {part.dataset}", [], []
    with about(subject):
        chosen, kept = episodes_where(part.where, versions)
        chosen.check_any()
        for name, version, numbers in zip(datasets, versions, kept, strict=True):
            trained = dict(version.timeline.episodes())
            episodes = {number: len(trained.get(number, ())) for number in numbers}
            if samples := sum(episodes.values()):
                taken.append(_Taken(name, part, samples, episodes))
            else:
                empty.append(name)
        if not taken:
            raise RobodataError("`where` keeps only validation episodes. Change the condition.")
    if any(None in values for values in chosen.columns.values()):
        warnings.append(f"{subject}: {chosen}")
    if empty:
        warnings.append(f"{subject}: `where` keeps no training episode of {some_of(empty, 100)}")
    return taken


def _distinct_samples(taken: list[_Taken]) -> int:
    """Counts a mixture's training samples, each once even if several of its parts have it."""
    whole = {own.dataset: own.samples for own in taken if not own.episodes}
    of_episodes = {
        (own.dataset, number): samples
        for own in taken
        if own.episodes and own.dataset not in whole
        for number, samples in own.episodes.items()
    }
    return sum(whole.values()) + sum(of_episodes.values())


def _largest(sizes: set[Size | None]) -> Size | None:
    """Returns the largest of the image sizes of a mixture's cameras, which all are fitted into."""
    if sizes == {None}:
        raise RobodataError("its datasets' images vary in size. Give them an `image.size`.")
    return max(sorted(filter(None, sizes)), key=math.prod, default=None)


def _differences(
    manifests: Mapping[str, Manifest],
    chunk: int,
    sizes: Mapping[str, set[Size | None]],
    image_size: Size | None,
) -> Iterator[str]:
    """Yields warnings where a mixture's datasets differ in chunk, image size, form or rate."""
    if longer := [name for name, manifest in manifests.items() if manifest.chunk > chunk]:
        yield f"the loader cuts the chunks of {some_of(longer)} to {chunk} actions"
    other = [name for name, own in sizes.items() if own - {image_size}]
    if other and image_size:
        yield (
            f"the loader fits the images of {some_of(other)} into {list(image_size)}, which is "
            "slower than packing all with one `image.size`"
        )
    forms = {name: manifest.normalization.action_form.kind for name, manifest in manifests.items()}
    if len(set(forms.values())) > 1:
        yield f"its action forms differ: {some_of([f'{n} is {kind}' for n, kind in forms.items()])}"
    by_rate: dict[float | None, list[str]] = defaultdict(list)
    for name, manifest in manifests.items():
        is_stated = isinstance(manifest.fps, int | float)
        by_rate[float(f"{manifest.fps:.3g}") if is_stated else None].append(name)
    rates = sorted(filter(None, by_rate))
    if rates and rates[-1] > rates[0] * _ALIKE_RATES:
        groups = [f"{rate:g} Hz in {some_of(by_rate[rate], 5)}" for rate in rates]
        groups += [f"unknown in {some_of(by_rate[None], 5)}"] if None in by_rate else []
        yield (
            f"its rates differ, so a chunk of {chunk} actions lasts from {chunk / rates[-1]:.3g} "
            f"to {chunk / rates[0]:.3g} s: {'; '.join(groups)}. The transform `resample` lowers "
            "a dataset's rate"
        )


def _shared_embodiments(manifests: Mapping[str, Manifest]) -> Iterator[str]:
    """Yields a warning for each `embodiment_id` whose datasets have vectors of different widths."""
    widths: dict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, manifest in manifests.items():
        widths[manifest.embodiment_id][name] = manifest.state_dim, manifest.action_dim
    for number, found in widths.items():
        if len(set(found.values())) > 1:
            listed = some_of([f"{name} (state {s}, action {a})" for name, (s, a) in found.items()])
            yield f"embodiment_id {number} stands for different widths: {listed}. Give each its own"
