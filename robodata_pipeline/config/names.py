"""Checks and derives datasets' names, which go into sample keys and folders."""

import re
import unicodedata

from robodata_pipeline.core import limits
from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.core.hashing import key_of

# A dot would cut WebDataset's sample keys short, and a slash would leave the output folder.
SAFE_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_-]{{0,{limits.NAME_LENGTH - 1}}}")


def check_name(name: str) -> str:
    if not SAFE_NAME.fullmatch(name):
        raise RobodataError(
            f"{name!r} is not a safe dataset name. Use up to {limits.NAME_LENGTH} ASCII letters, "
            f"digits, _ and -, starting with a letter or digit, such as '{derive_name(name)}'."
        )
    return name


def derive_name(text: str) -> str:
    """Returns a safe dataset name that resembles `text`."""
    if SAFE_NAME.fullmatch(text):
        return text
    unaccented = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")[: limits.NAME_LENGTH]
    return name or f"dataset_{key_of(text)[:6]}"
