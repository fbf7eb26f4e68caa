"""Takes the examples out of the manual, so that tests run what users read."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def _section(page, heading):
    return (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def code_blocks(page, heading):
    """Returns the language and the text of each code block of the section."""
    return re.findall(r"```(\w+)\n(.*?)```", _section(page, heading), re.DOTALL)


def write_example(page, heading, folder):
    """Writes each code block of the section to the file that its first line names."""
    blocks = re.findall(r"```\w+\n# (\S+)\n(.*?)```", _section(page, heading), re.DOTALL)
    assert blocks
    for name, content in blocks:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
