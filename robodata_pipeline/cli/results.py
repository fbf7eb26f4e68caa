"""Prints the closing summary of a build."""

from collections.abc import Iterable, Sequence

from robodata_pipeline.cli.terminal import say, say_table, short, warn_of
from robodata_pipeline.core.errors import counted
from robodata_pipeline.exports.base import Exported
from robodata_pipeline.pipeline.build import BuildResult
from robodata_pipeline.pipeline.mixtures import Mixed
from robodata_pipeline.review import summary
from robodata_pipeline.review.checks import run_checks
from robodata_pipeline.review.episodes import Review


def show_results(name: str, results: Sequence[object], seconds: float) -> None:
    """Prints the summary and the warnings of a dataset's build stages that succeeded."""
    exports = [result for result in results if isinstance(result, Exported)]
    for result in results:
        if isinstance(result, BuildResult):
            _show_build(result, exports, seconds)
        elif isinstance(result, Mixed):
            say(f"{name}: {'built' if result.is_new else 'up to date'}", bold=True)
            say_table(summary.member_rows(result.mixture), right_from=2)
            say(f"  mixture  {short(result.file)}")
    shown: set[str] = set()  # a manifest repeats some of the checks' findings
    for result in results:
        for notes in _warnings(result):
            warn_of(name, [note for note in notes if note not in shown])
            shown.update(notes)


def _warnings(result: object) -> list[Iterable[str]]:
    """Groups a build stage's warnings, so that cutting a long group does not hide the next."""
    if isinstance(result, BuildResult):
        findings = run_checks(result.catalog, result.packed)
        return [*findings.values(), result.packed.manifest.warnings]
    if isinstance(result, Mixed):
        return [result.mixture.warnings]
    if isinstance(result, Exported):
        return [result.warnings]
    if isinstance(result, Review) and result.flagged:
        pointer = f"{result.overview}; `robodata episodes {result.name} --flagged` says why"
        return [[pointer], result.warnings]
    return []


def _show_build(built: BuildResult, exports: Sequence[Exported], seconds: float) -> None:
    packed, manifest = built.packed, built.packed.manifest
    worked = (
        built.is_new
        or packed.written
        or any(export.written or export.removed for export in exports)
    )
    state = "built" if worked else "up to date"
    if packed.damage and not built.is_new:
        state = "repaired"
    say(f"{manifest.name}: {state} ({seconds:.1f} s)", bold=True)
    rows = summary.summary_lines(built.catalog, built.stats, packed)
    for export in exports:
        files = f"{counted(export.files, 'file')} in {short(export.folders['folder'])}"
        rows.append(("export", files, summary.export_work(export)))
        others = list(export.folders.items())[1:]
        rows += [("", f"{what}: {short(folder)}", "") for what, folder in others]
    say_table(rows)
    say(f"  manifest  {short(built.manifest_file)} (version {manifest.version})")
