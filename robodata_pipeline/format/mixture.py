"""mixture.json: the versions and weights of datasets that are trained on together."""

from robodata_pipeline.format.inputs import Inputs
from robodata_pipeline.format.manifest import Record, json_bytes, load_record
from robodata_pipeline.storage.opening import Location

MIXTURE = "mixture.json"


class Member(Record):
    """Its version lies at ../<name>/<version> from the mixture's folder."""

    name: str
    version: str
    weight: float
    samples: int
    # Which of a sample's images each of its cameras becomes. None keeps their order.
    slots: list[int] | None = None
    inputs: Inputs | None = None  # so that a robot needs this file alone


class Mixture(Record):
    format_version: int
    name: str
    datasets: list[Member]
    # What every sample is brought to.
    chunk: int
    state_dim: int
    action_dim: int
    cameras: int
    image_size: tuple[int, int] | None
    warnings: list[str]

    @classmethod
    def load(cls, location: Location) -> "Mixture":
        return load_record(cls, location, MIXTURE)

    def to_bytes(self) -> bytes:
        return json_bytes(self.model_dump(mode="json"))
