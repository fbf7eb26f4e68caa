"""Defines the `cluster` setting: a running Dask scheduler, or the Slurm jobs to start."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from robodata_pipeline.config.settings import Settings, listed

MOST_SLURM_JOBS = 1000  # Slurm's own default limit on a job array
_LEAST_MEMORY = 100_000_000


def _scheduler(text: str) -> str:
    if not re.fullmatch(r"(tcp|tls)://[\w.:\[\]-]+:\d{1,5}", text.strip().lower()):
        raise ValueError("it should be a Dask scheduler, like tcp://host:8786")
    return text.strip().lower()


def _word(text: str) -> str:
    """Checks a name that goes into a Slurm job's script, where a shell would read it as code."""
    if not re.fullmatch(r"\w[\w.,@-]*", text):
        raise ValueError("it should be a name, of letters, digits and _ . , @ -")
    return text


def _memory(size: ByteSize) -> ByteSize:
    if size < _LEAST_MEMORY:
        raise ValueError("it should be at least 100MB, with its unit, like 32GB")
    return size


_Word = Annotated[str, AfterValidator(_word)]


class Slurm(Settings):
    """The Slurm jobs that a build may start, each of which runs one Dask worker for each core."""

    jobs: int = Field(ge=1, le=MOST_SLURM_JOBS)
    cores: int = Field(ge=1, le=1024)  # of each job
    memory: Annotated[ByteSize, AfterValidator(_memory)]  # of each job
    queue: _Word | None = None
    account: _Word | None = None
    hours: float = Field(1, ge=0.1, le=10_000)  # YAML would read Slurm's 4:00:00 as one number
    interface: _Word | None = None  # of the network between the build and its workers
    sbatch: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()  # further arguments


class Cluster(Settings):
    """Where a build's jobs run in place of local processes."""

    scheduler: Annotated[str, AfterValidator(_scheduler)] | None = None
    slurm: Slurm | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.scheduler is None) == (self.slurm is None):
            raise ValueError("it should be a Dask scheduler, like tcp://host:8786, or have `slurm`")
        return self
