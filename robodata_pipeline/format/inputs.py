"""Defines the part of a manifest that a robot needs to run a trained policy."""

from robodata_pipeline.format.manifest import Manifest, Normalization, Preparation, Record


class Inputs(Record):
    """A record of how a dataset's values and images were prepared, so a robot can do the same."""

    name: str
    normalization: Normalization
    cameras: list[str | None]
    image_sizes: list[tuple[int, int] | None]
    image_quality: int
    depth: list[str]
    depth_sizes: list[tuple[int, int] | None]
    image_preparation: dict[str, Preparation]  # of every one of `cameras` and `depth`

    @classmethod
    def of(cls, manifest: Manifest) -> "Inputs":
        keys = filter(None, [*manifest.cameras, *manifest.depth])
        return cls(
            name=manifest.name,
            normalization=manifest.normalization,
            cameras=manifest.cameras,
            image_sizes=manifest.image_sizes,
            image_quality=manifest.settings["image"]["quality"],
            depth=manifest.depth,
            depth_sizes=manifest.depth_sizes,
            image_preparation={key: manifest.preparation_of(key) for key in keys},
        )
