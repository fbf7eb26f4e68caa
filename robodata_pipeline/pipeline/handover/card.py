"""Writes the dataset card, README.md, which tells a recipient what a dataset holds."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from robodata_pipeline.core.errors import counted, readable
from robodata_pipeline.format.manifest import Manifest


def write_card(
    manifest: Manifest,
    episodes: Sequence[Mapping[str, Any]],
    format: str,
    info: Mapping[str, Any],
    repository: str | None,
) -> bytes:
    """Returns a dataset's card as Markdown, with the front matter that the Hugging Face Hub reads.

    `episodes` are the lines of episodes.jsonl. `info` is LeRobot's info.json or TFDS's
    dataset_info.json, and is empty for shards.
    """
    splits: dict[str, list[int]] = defaultdict(list, train=[])
    tasks, tags = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for episode in episodes:
        splits[episode["split"]].append(episode["length"])
        tasks.update(filter(None, (manifest.tasks[task] for task in episode["tasks"])))
        for tag, value in episode.get("tags", {}).items():
            tags[tag][str(value)] += 1
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"code": _code_span, "counted": counted}
    template = resources.files(__package__).joinpath("card.md").read_text("utf-8")
    values = {"splits": dict(splits), "tasks": tasks, "tags": tags, "repository": repository}
    card = environment.from_string(template)
    return card.render(values, manifest=manifest, format=format, info=info).encode()


def _code_span(text: str) -> str:
    """Returns a text on one line as Markdown code, so that no markup or HTML in it takes effect."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", readable(text)).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"`{line}`" if line and fence == "`" else f"{fence} {line} {fence}"
