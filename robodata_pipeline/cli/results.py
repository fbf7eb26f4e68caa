"""Prints the closing summary of a build."""

from collections.abc import Iterable, Sequence

from robodata_pipeline.cli.terminal import say, say_table, short, warn_of
from robodata_pipeline.cli.training import show_training
from robodata_pipeline.core.errors import counted
from robodata_pipeline.exports.base import Exported
from robodata_pipeline.pipeline.build import BuildResult
from robodata_pipeline.pipeline.mixtures import Mixed
from robodata_pipeline.review import summary
from robodata_pipeline.review.checks import run_checks
from robodata_pipeline.review.episodes import Review
from robodata_pipeline.review.folding import fold_warnings


def show_results(name: str, results: Sequence[object], seconds: float) -> None:
    """Prints the summary and the warnings of a dataset's build stages that succeeded."""
    exports = [result for result in results if isinstance(result, Exported)]
    groups = []
    shown: set[str] = set()  # a manifest repeats some of the checks' findings
    for notes in (notes for result in results for notes in _warnings(result)):
        groups.append(fold_warnings(note for note in notes if note not in shown))
        shown.update(notes)
    for result in results:
        if isinstance(result, BuildResult):
            if not _did_work(result, exports):
                _show_no_work(result, sum(map(len, groups)))
                return
            _show_build(result, exports, seconds)
        elif isinstance(result, Mixed):
            say(f"{name}: {'built' if result.is_new else 'up to date'}", bold=True)
            if not result.is_new:
                return
            say_table([summary.MEMBER_COLUMNS, *summary.member_rows(result.mixture)], right_from=2)
            say(f"  mixture  {short(result.file)}")
    for notes in groups:
        warn_of(name, notes)


def _warnings(result: object) -> list[Iterable[str]]:
    """Returns the warnings in a build stage's result, as one group for each kind.

    Groups are shortened separately when printed, so many warnings of one kind hide no other.
    """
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


def _changed_output(built: BuildResult, exports: Sequence[Exported]) -> bool:
    exported = any(export.written or export.removed for export in exports)
    return bool(built.is_new or built.packed.written or exported)


def _did_work(built: BuildResult, exports: Sequence[Exported]) -> bool:
    """Tells whether a build published, wrote or repaired anything, or read any episode."""
    catalog = built.catalog
    has_read = catalog.read or catalog.decoded or catalog.transformed
    return bool(has_read or built.packed.damage) or _changed_output(built, exports)


def _show_no_work(built: BuildResult, warnings: int) -> None:
    """Prints one line saying that a dataset is up to date, with its version and warning count."""
    manifest = built.packed.manifest
    facts = [f"version {manifest.version}"]
    if manifest.skipped:
        facts.append(f"{len(manifest.skipped):,} skipped")
    if warnings:
        facts.append(counted(warnings, "warning"))
    say(f"{manifest.name}: up to date ({', '.join(facts)})", bold=True)


def _show_build(built: BuildResult, exports: Sequence[Exported], seconds: float) -> None:
    packed, manifest = built.packed, built.packed.manifest
    state = "built" if _changed_output(built, exports) else "up to date"
    if packed.damage and not built.is_new:
        state = "repaired"
    say(f"{manifest.name}: {state} ({seconds:.1f} s)", bold=True)
    rows = summary.summary_lines(built.catalog, built.stats, packed)
    for export in exports:
        files = f"{counted(export.files, 'file')} in {short(export.folders['folder'])}"
        rows.append(("export", files, summary.export_work(export)))
    say_table(rows)
    for export in exports:  # outside the table, which their paths would make too wide
        for what, folder in list(export.folders.items())[1:]:
            say(f"            {what}: {short(folder)}")
    say(f"  manifest  {short(built.manifest_file)} (version {manifest.version})")
    lerobot = next(
        (export.folders["version"] for export in exports if export.kind == "lerobot"), None
    )
    show_training(manifest, packed.folder, lerobot)
