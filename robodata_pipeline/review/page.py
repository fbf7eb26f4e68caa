"""Renders the report, which is one HTML page that needs no other file."""

from importlib import resources
from typing import Any

import jinja2


def render_report(**values: Any) -> str:
    """Fills the template report.html with these values, and escapes all text in them."""
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.from_string(template).render(values)
