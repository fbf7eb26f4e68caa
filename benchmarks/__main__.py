"""python -m benchmarks [NAME]...: prints a Markdown table of ratios."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks import (
    bags,
    budget,
    building,
    chunks,
    closed_loop,
    collection,
    commands,
    exploring,
    exporting,
    growing,
    inputs,
    loading,
    measures,
    mixing,
    page,
    poses,
    scaling,
    slurm,
    sources,
    statistics,
    video_shards,
)
from benchmarks.measure import Unavailable

BENCHMARKS = {
    "pack": partial(building.pack, 30_000),
    "pack-large": partial(building.pack, 90_000),
    "repack": building.repack,
    "nightly": growing.nightly,
    "nightly-s3": growing.nightly_on_s3,
    "nightly-video": growing.nightly_as_video,
    "collection": partial(collection.one_more_session, 20),
    "collection-large": partial(collection.one_more_session, 1_000),
    "video-shards": video_shards.beside_jpeg,
    "policies": video_shards.policies,
    "closed-loop": closed_loop.cleaning,
    "jpeg": building.jpeg,
    "video": building.video,
    "no-op": building.nothing_to_do,
    "interfaces": commands.interfaces,
    "commands": partial(commands.upkeep, 4),
    "commands-large": partial(commands.upkeep, 200),
    "tenfold": scaling.tenfold,
    "episodes": scaling.many_episodes,
    "million": partial(scaling.ten_times_the_episodes, 100_000),
    "measures": measures.share_of_a_build,
    "listing": measures.listing,
    "stats": statistics.speed,
    "stats-memory": statistics.memory,
    "gzip": chunks.gzip_images,
    "mcap": bags.mcap,
    "aloha": sources.aloha,
    "rlds": sources.rlds,
    "zarr": sources.replay_buffer,
    "files": sources.plain_files,
    "fetch": sources.fetching,
    "budget": partial(budget.ten_times_the_budget, 200),
    "tfrecord": exporting.tfrecords,
    "rlds-export": partial(exporting.rlds, 24),
    "lerobot-copy": exporting.lerobot_from_lerobot,
    "lerobot-encode": exporting.lerobot_from_hdf5,
    "frames": exporting.frames,
    "page-opening": page.opening,
    "page": page.many_episodes,
    "playing": page.playing,
    "loader": loading.against_webdataset,
    "batches": loading.against_decoding,
    "video-batches": loading.video_against_jpeg,
    "mixture": mixing.against_one,
    "poses": partial(poses.against_subtracting, 100),
    "slurm": slurm.against_local_workers,
    "lerobot": loading.against_lerobot,
    "episodes-api": partial(exploring.against_lerobot, 4),
    "episodes-api-large": partial(exploring.against_lerobot, 500),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--scratch", type=click.Path(exists=True), help="Where inputs are generated.")
@click.option(
    "--clip", type=click.Path(exists=True), help="An MP4 to use as every episode's video."
)
@click.option(
    "--recording",
    type=click.Path(exists=True, resolve_path=True),
    help="A LeRobot v2 dataset with one camera, for the benchmarks of video and the page.",
)
def main(
    names: tuple[str, ...], scratch: str | None, clip: str | None, recording: str | None
) -> None:
    click.echo("| Work | Measured | Behind the figure |\n|---|---|---|")
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="robodata-bench-", dir=scratch) as folder:
            if clip:
                shutil.copy(clip, Path(folder, inputs.CLIP))
            if recording:
                Path(folder, inputs.RECORDING).symlink_to(recording)
            try:
                for result in BENCHMARKS[name](Path(folder)):
                    click.echo(result.row())
            except Unavailable as reason:
                click.echo(f"| {name} | not measured | {reason} |")


main()
