"""Defines the `processed_demos` export."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from robodata_pipeline.config.settings import Word, anchor
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.exports.base import EpisodeExporter, Written

if TYPE_CHECKING:
    from robodata_pipeline.exports.jobs import ExportJob
    from robodata_pipeline.ingest.catalog import Catalog
    from robodata_pipeline.ingest.context import Context


class DemosExporter(EpisodeExporter):
    """The settings of the `processed_demos` export: frames with their DINOv2 embeddings."""

    asset, tool = "processed_demos", "pytorch"
    description = "Each episode's frames with their DINOv2 embeddings"
    file_name = "{}/processed_demo.npz"

    model: str = "facebook/dinov2-base"  # a name on the Hugging Face Hub, or a folder
    pooling: Annotated[Literal["grid8", "grid4", "mean", "cls"], Word] = "grid8"
    dtype: Annotated[Literal["float32", "bfloat16"], Word] = "float32"

    def anchored(self, folder: Path) -> Self:
        if self.model.startswith((".", "/", "~")) or (folder / self.model).is_dir():
            return self.model_copy(update={"model": str(anchor(Path(self.model), folder))})
        return self

    def paths(self) -> Iterator[Path]:
        return filter(Path.is_absolute, [Path(self.model)])

    def cameras(self, catalog: "Catalog") -> tuple[dict[str, int], list[str]]:
        cameras = {index: catalog.source.cameras[index] for index in catalog.cameras}
        if not cameras:
            raise RobodataError("processed_demos needs a camera. Choose some with `cameras`.")
        on = [index for index, camera in cameras.items() if camera.is_on_arm]
        off = [index for index in cameras if index not in on]
        roles = dict(zip(["wrist_image"], on, strict=False))
        roles |= zip(["top_image", "right_image"], off, strict=False)
        found = ", ".join(f"{role} from '{cameras[index].key}'" for role, index in roles.items())
        is_whole = len(roles) == len(cameras) == 3
        return roles, [] if is_whole else [f"processed_demos holds only {found}"]

    def cache_key(self, context: "Context") -> object:
        from robodata_pipeline.ingest.plan import take_fingerprints

        model: object = self.model
        for folder in self.paths():
            if not folder.is_dir():
                raise RobodataError(f"the model folder {folder} does not exist. Check `model`.")
            files = sorted(path.name for path in folder.iterdir())
            fingerprints = take_fingerprints(context, folder, files, "model")
            model = [fingerprint.digest for fingerprint in fingerprints.values()]
        return model, self.pooling, self.dtype

    def write(self, context: "Context", jobs: Sequence["ExportJob"]) -> Written:
        from robodata_pipeline.exports.demos.embeddings import check_installed
        from robodata_pipeline.exports.demos.writing import write_demos

        check_installed()
        return write_demos(context, jobs, self)
