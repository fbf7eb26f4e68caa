import os
import time
from pathlib import Path

import pytest

from robodata_pipeline.config.project import parse_project
from robodata_pipeline.core.errors import RobodataError

FILE = Path("/lab/datasets.yaml")
CLEAN = """\
output: shards
datasets:
  cube:
    path: données/立方体 1
    chunk: 20
    normalization: {method: min_max}
"""


def entry(text, name="cube"):
    return parse_project(text if isinstance(text, bytes) else text.encode(), FILE).dataset(name)


def test_paths_are_relative_to_the_file():
    project = parse_project(CLEAN.encode(), FILE)
    assert str(project.output) == "/lab/shards"
    assert project.cache == Path("/lab/.robodata/cache")
    assert project.dataset("cube").path == Path("/lab/données/立方体 1")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n").rstrip(),
        CLEAN.replace("chunk", "Chunk").replace("min_max", "MIN-MAX"),
    ],
    ids=["BOM", "UTF-16", "CRLF", "spaces", "letter case"],
)
def test_files_as_people_save_them(saved):
    assert entry(saved) == entry(CLEAN)


@pytest.mark.parametrize("name", ["007", "no", "1e3", "2024-01-01"])
def test_names_and_prompts_stay_text(name):
    config = entry(f"datasets:\n  {name}:\n    path: {name}\n    prompts: [{name}]", name)
    assert (config.path.name, config.prompts) == (name, (name,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("chunk", "chunks"),
            "line 5, datasets.cube.chunks: unknown key. Did you mean 'chunk'",
        ),
        (
            CLEAN.replace("method", "metod"),
            "normalization.metod: unknown key. Did you mean 'method'",
        ),
        (CLEAN.replace("output", "ouput"), "line 1, ouput: unknown key. Did you mean 'output'"),
        (CLEAN + "    chunk: 30", "line 7: .*'chunk' repeats line 5"),
        (CLEAN + "    CHUNK: 30", "given twice"),
        (CLEAN + "  cube: {path: other}", "'cube' repeats line 3"),
        (CLEAN.replace("20", "0"), "chunk: it should be greater than or equal to 1"),
        (CLEAN.replace("20", "1000000000"), "chunk: it should be less than or equal to 2000"),
        (CLEAN.replace("min_max", "zscore"), "'mean_std', 'quantile', 'min_max' or 'none'"),
        (CLEAN.replace("    path", "    #"), "cube.path: this is required"),
        (CLEAN.replace("    chunk", "\tchunk"), "spaces, not tabs"),
        (CLEAN.replace("output: ", "output:\xa0"), "Line 1 holds a no-break space"),
        (f"```yaml\n{CLEAN}```", "Take out the ``` lines"),
        (CLEAN.replace("20", "!!int many"), "not valid YAML: .*'many'"),
        ("datasets: [cube]", "`key: value` lines"),
        (CLEAN.replace("立方体", "").encode("latin-1"), "not UTF-8"),
        ("datasets: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_mistakes_are_named_with_their_place(text, message):
    with pytest.raises(RobodataError, match=message):
        entry(text)


@pytest.mark.parametrize("name", ["gr1.CanToDrawer", "../up", "two words", "-dash", "a" * 65])
def test_an_unsafe_name_spoils_only_its_own_entry(name):
    text = CLEAN + f"  '{name}': {{path: x}}"
    assert entry(text).chunk == 20
    with pytest.raises(RobodataError, match="not a safe dataset name"):
        entry(text, name)


def test_a_path_that_the_locale_cannot_spell(workspace):
    workspace.config_file.write_text(CLEAN, "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    printed = workspace.start("status", env=ascii_only).communicate(timeout=60)[0]
    assert "Use a UTF-8 locale" in printed and "Traceback" not in printed


def nested(first, pattern, levels=9):
    """Each anchor repeats the one before it nine times."""
    lines = [f"a0: &a0 {first}"]
    for level in range(1, levels):
        lines.append(f"a{level}: &a{level} " + pattern.format(", ".join([f"*a{level - 1}"] * 9)))
    return "datasets:\n" + "".join(f"  {line}\n" for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        nested("[x]", "[{}]"),
        nested("[]", "[{}]"),
        nested("{path: x}", "{{<<: [{}]}}"),
        nested("x" * 100_000, "[{}]", levels=4),
        "datasets: &all {cube: *all}",
    ],
    ids=["lists", "empty lists", "merge keys", "long text", "cycle"],
)
def test_aliases_that_multiply_are_refused_at_once(text):
    started = time.process_time()
    with pytest.raises(RobodataError, match=r"line \d+: .*aliases repeat over 4 MiB"):
        parse_project(text.encode(), FILE)
    assert time.process_time() - started < 2


def test_anchors_share_settings():
    text = (
        "datasets:\n"
        "  base: &base {path: a, chunk: 20, cameras: &both [top, wrist]}\n"
        "  small: &small {<<: *base, image: {size: 64}, prompts: *both}\n"
    ) + "".join(f"  cube{n}: {{<<: *small, path: c{n}}}\n" for n in range(1000))
    config = entry(text, "cube999")
    assert (config.path.name, config.chunk, config.image.size) == ("c999", 20, (64, 64))
    assert config.cameras == config.prompts == ("top", "wrist")
