"""The closing summary of a build."""

from robodata_pipeline.cli.terminal import say, say_table, short, warn
from robodata_pipeline.stages.build import Outcome
from robodata_pipeline.stages.summary import summary_lines

MOST_LISTED = 10


def show_outcome(outcome: Outcome, seconds: float) -> None:
    manifest = outcome.packed.manifest
    state = "built" if outcome.is_new or outcome.packed.written else "up to date"
    if outcome.packed.damage and not outcome.is_new:
        state = "repaired"
    say(f"{manifest.name}: {state} ({seconds:.1f} s)", bold=True)
    say_table(summary_lines(outcome.catalog, outcome.stats, outcome.packed))
    say(f"  manifest  {short(outcome.manifest_file)} (version {manifest.version})")
    skipped = [f"skipped episode {bad.episode}: {bad.reason}" for bad in manifest.skipped]
    for notes in (skipped, manifest.warnings):
        for note in notes[:MOST_LISTED]:
            warn(f"{manifest.name}: {note}")
        if len(notes) > MOST_LISTED:
            warn(f"{manifest.name}: the manifest lists {len(notes) - MOST_LISTED:,} more")
