"""python -m benchmarks [NAME]...: prints a Markdown table of ratios and their targets."""

import tempfile
from pathlib import Path

import click

from benchmarks import building, statistics

BENCHMARKS = {
    "pack": building.pack,
    "video": building.video,
    "no-op": building.nothing_to_do,
    "stats": statistics.speed,
    "stats-memory": statistics.memory,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--scratch", type=click.Path(exists=True), help="Where inputs are generated.")
def main(names: tuple[str, ...], scratch: str | None) -> None:
    click.echo("| Work | Measured | Target | Behind the figure |\n|---|---|---|---|")
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="robodata-bench-", dir=scratch) as folder:
            for result in BENCHMARKS[name](Path(folder)):
                figure = f"{result.figure:,.{0 if result.figure >= 100 else 2}f}{result.unit}"
                target = f"{'≥' if result.at_least else '≤'} {result.target:,g}{result.unit}"
                verdict = "" if result.met else ", **missed**"
                click.echo(f"| {result.work} | {figure} | {target}{verdict} | {result.detail} |")


main()
