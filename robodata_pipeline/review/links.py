"""Gives the lasting addresses of the review pages that `robodata dev` serves."""

from pathlib import Path

from robodata_pipeline.core.hashing import key_of

LINK_PATH = "/open"
_PORTS = range(20_000, 30_000)  # below those that systems hand out for connections


def review_port(config_file: Path) -> int:
    """Returns the port on which `robodata dev` serves the review pages of a datasets.yaml.

    It follows from the file's path, so that a stored link never leads to another project.
    """
    return _PORTS[int(key_of(str(config_file.resolve())), 16) % len(_PORTS)]


def review_link(config_file: Path, dataset: str, episode: int | None = None) -> str:
    """Returns a URL that opens a dataset's review page, at an episode if its number is given.

    It holds no secret, since any user of the machine can read what Dagster stores.
    """
    place = "" if episode is None else f"#{episode}"
    return f"http://127.0.0.1:{review_port(config_file)}{LINK_PATH}?dataset={dataset}{place}"
