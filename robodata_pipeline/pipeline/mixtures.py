"""Publishes a mixture: a file that names its datasets' current versions and their weights."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

from robodata_pipeline.config.project import Project
from robodata_pipeline.core.cameras import Camera
from robodata_pipeline.core.errors import RobodataError, about, some_of
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.format.inputs import Inputs
from robodata_pipeline.format.manifest import FORMAT_VERSION, Manifest, NoManifest
from robodata_pipeline.format.mixture import MIXTURE, Member, Mixture, mixed_columns
from robodata_pipeline.pipeline.paths import project_output
from robodata_pipeline.storage.folder import Folder

_MAIN_SLOT, _WRIST_SLOT = 0, 1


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
        check_no_leak(project, [member.name for member in mixture.datasets], progress)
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


def draft_mixture(project: Project, name: str) -> Mixture:
    """Returns a mixture's record of its datasets' published versions, without writing it."""
    weights = project.mixture(name)
    manifests = {member: Manifest.load(project.output / member) for member in weights}
    if bare := [member for member, manifest in manifests.items() if not manifest.shards]:
        raise RobodataError(
            f"a mixture needs shards. Build {some_of(bare)} with `shards: true` or `video`."
        )
    each = manifests.values()
    mixed_columns([*each])  # refused now, and not when training starts
    sizes = {size for manifest in each for size in manifest.image_sizes}
    if sizes == {None}:
        raise RobodataError("its datasets' images vary in size. Give them an `image.size`.")
    image_size = max(sorted(filter(None, sizes)), key=math.prod, default=None)
    chunk = min(manifest.chunk for manifest in each)
    slots = _camera_slots(manifests)
    return Mixture(
        format_version=FORMAT_VERSION,
        name=name,
        datasets=[
            Member(
                name=member,
                version=manifest.version,
                weight=weights[member],
                samples=manifest.samples,
                slots=slots[member],
                inputs=Inputs.of(manifest),
            )
            for member, manifest in manifests.items()
        ],
        chunk=chunk,
        state_dim=max(manifest.state_dim for manifest in each),
        action_dim=max(manifest.action_dim for manifest in each),
        cameras=max((slot + 1 for taken in slots.values() for slot in taken), default=0),
        image_size=image_size,
        warnings=list(_warnings(manifests, chunk, image_size)),
    )


def _camera_slots(manifests: Mapping[str, Manifest]) -> dict[str, list[int]]:
    """Assigns image slots to a mixture's cameras, so that all wrist views get the same slot."""
    wrists = {name: _wrist_cameras(manifest) for name, manifest in manifests.items()}
    slots = {name: list(range(len(manifest.cameras))) for name, manifest in manifests.items()}
    for name, manifest in manifests.items():
        if None in manifest.cameras or not any(wrists.values()):  # its entry has placed them
            continue
        first_of_kind, further = {False: _MAIN_SLOT, True: _WRIST_SLOT}, count(_WRIST_SLOT + 1)
        slots[name] = [
            first_of_kind.pop(on_arm) if on_arm in first_of_kind else next(further)
            for on_arm in (key in wrists[name] for key in manifest.cameras)
        ]
    return slots


def _wrist_cameras(manifest: Manifest) -> list[str]:
    if manifest.wrist_cameras is not None:
        return manifest.wrist_cameras
    # The version does not record them, so its keys must tell.
    if manifest.settings.get("format") == "shard_builder":
        return [key for key in manifest.cameras if key == "cam1"]
    return [key for key in manifest.cameras if key and Camera(key).is_on_arm]


def _warnings(
    manifests: Mapping[str, Manifest], chunk: int, image_size: tuple[int, int] | None
) -> Iterator[str]:
    if longer := [name for name, manifest in manifests.items() if manifest.chunk > chunk]:
        yield f"the loader cuts the chunks of {some_of(longer)} to {chunk} actions"
    other = [
        name for name, manifest in manifests.items() if set(manifest.image_sizes) - {image_size}
    ]
    if other and image_size:
        yield (
            f"the loader fits the images of {some_of(other)} into {list(image_size)}, which is "
            "slower than packing all with one `image.size`"
        )
    widths: dict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, manifest in manifests.items():
        widths[manifest.embodiment_id][name] = manifest.state_dim, manifest.action_dim
    for number, found in widths.items():
        if len(set(found.values())) > 1:
            listed = some_of([f"{name} (state {s}, action {a})" for name, (s, a) in found.items()])
            yield f"embodiment_id {number} stands for different widths: {listed}. Give each its own"
    forms = {name: manifest.normalization.action_form.kind for name, manifest in manifests.items()}
    if len(set(forms.values())) > 1:
        yield f"its action forms differ: {some_of([f'{n} is {kind}' for n, kind in forms.items()])}"
