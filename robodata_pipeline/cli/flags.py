"""Dataset settings that come from a command's options instead of datasets.yaml."""

from pydantic import ValidationError

from robodata_pipeline.config import DatasetConfig, problems
from robodata_pipeline.errors import RobodataError

_RENAMED = {"max_samples": "maxcount"}


def settings_from_flags(**values: object) -> DatasetConfig:
    try:
        return DatasetConfig.model_validate(values)
    except ValidationError as error:
        (key, *_), text = problems(error)[0]
        raise RobodataError(f"--{_RENAMED.get(key, key).replace('_', '-')}: {text}") from None
