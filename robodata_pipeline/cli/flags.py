"""Dataset settings that come from a command's options instead of datasets.yaml."""

from pydantic import ValidationError

from robodata_pipeline.config.dataset import DatasetConfig, problems
from robodata_pipeline.core.errors import RobodataError

_RENAMED = {"max_samples": "maxcount"}


def settings_from_flags(**values: object) -> DatasetConfig:
    values["episodes"] = {"failed": values.pop("failed", None)}
    try:
        return DatasetConfig.model_validate(values)
    except ValidationError as error:
        place, text = problems(error)[0]
        key = next(name for name in reversed(place) if not name.isdigit())
        raise RobodataError(f"--{_RENAMED.get(key, key).replace('_', '-')}: {text}") from None
