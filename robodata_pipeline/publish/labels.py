"""Keeps the labels that `robodata keep` gives to a dataset's versions.

A label is a folder beside the versions. Its manifest.json leads into its version, as the dataset's
own leads into the current one, and it has copies of the statistics, which users name by their path.
"""

import re
from contextlib import suppress

from robodata_pipeline.core.errors import RobodataError, did_you_mean
from robodata_pipeline.format.manifest import MANIFEST, ForeignManifest, Manifest, NoManifest
from robodata_pipeline.publish.output import VERSION, Output

_LABEL = re.compile(rf"(?i)(?!(exports|{VERSION.pattern}|.*\.json)$)[a-z0-9][a-z0-9._-]{{0,99}}")
_STATS = re.compile(r"stats(-\w+)?\.json")


def read_labels(output: Output) -> dict[str, str]:
    """Returns, by label, the version that each of a dataset's labels names."""
    labels = {}
    for name in filter(_LABEL.fullmatch, output.folder.children()):
        if MANIFEST in (output.folder / name).children():
            try:
                with suppress(ForeignManifest):
                    manifest = Manifest.load(output.folder / name)
                    if all(file.startswith("../") for file in manifest.file_info):
                        labels[name] = manifest.version
            except NoManifest:
                raise RobodataError(
                    f"the label {name} is damaged. Delete {output.folder / name}, and give the "
                    "label again with `robodata keep`."
                ) from None
    return labels


def resolve_version(output: Output, wanted: str | None = None) -> Manifest:
    """Reads the manifest of a dataset version, given its name or label, or of the current one."""
    if wanted is None:
        version = Manifest.load(output.folder).version
    elif not VERSION.fullmatch(version := wanted.strip().lower()):
        labels = {label.lower(): named for label, named in read_labels(output).items()}
        if version not in labels:
            hint = did_you_mean(version, labels) or " `robodata log` lists them."
            raise RobodataError(f"it has no version or label {wanted!r}.{hint}")
        version = labels[version]
    if manifest := output.installed(version):
        return manifest
    raise RobodataError(
        f"{output.folder} holds no whole version {version}. `robodata log` lists those that it has."
    )


def check_label(label: str) -> None:
    """Raises unless a label for a dataset's or mixture's version can be the name of a folder."""
    if not _LABEL.fullmatch(label):
        raise RobodataError(
            f"{label!r} cannot be a label, which names a folder beside the versions and `exports`. "
            "Use up to 100 ASCII letters, digits, dots, _ and -, such as 'paper-v1.0'."
        )


def add_label(output: Output, label: str, manifest: Manifest) -> None:
    """Gives a dataset version a label, and raises if the label is unsafe or names another."""
    check_label(label)
    labels = read_labels(output)
    for taken, version in labels.items():
        if taken.lower() == label.lower() and (taken, version) != (label, manifest.version):
            raise RobodataError(
                f"the label {taken} names version {version} already, and checkpoints may rely on "
                "that. Choose another, or first take it away with --remove."
            )
    folder = output.folder / label
    if label not in labels and any(not name.startswith(".") for name in folder.children()):
        raise RobodataError(f"{folder} holds other files. Choose another label.")
    folder.write(MANIFEST, manifest.seen_from_parent(up="../").to_bytes())
    for name in filter(_STATS.fullmatch, manifest.file_info):
        folder.write(name, output.version_folder(manifest.version).read(name))


def remove_labels(output: Output, wanted: str) -> dict[str, str]:
    """Deletes a dataset's label, or all labels of a version. Returns the version of each."""
    labels = read_labels(output).items()
    removed = {label: named for label, named in labels if wanted.lower() in (label.lower(), named)}
    if not removed:
        raise RobodataError(f"nothing is kept as {wanted!r}. `robodata log` lists the labels.")
    for label in removed:
        names = [*filter(_STATS.fullmatch, (output.folder / label).children()), MANIFEST]
        output.folder.remove(f"{label}/{name}" for name in names)
    return removed
