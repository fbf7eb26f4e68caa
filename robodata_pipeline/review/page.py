"""Renders the report, which is one HTML page that needs no other file."""

from importlib import resources
from typing import Any

import jinja2


def render_report(**values: Any) -> str:
    """Renders a dataset's HTML report from the template report.html, with all text escaped."""
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.from_string(template).render(values)
