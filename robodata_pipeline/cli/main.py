"""Declares the commands and their options. Each imports its code when it runs, to start fast."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from robodata_pipeline.cli.terminal import complain
from robodata_pipeline.config.registries import STATS_FORMATS
from robodata_pipeline.core.errors import OUT_OF_MEMORY, RobodataError, explain_os_error


class _Keys(click.ParamType[list[str]]):
    name = "KEY,..."

    def convert(self, value: str, param: object, ctx: object) -> list[str]:
        return [key.strip() for key in value.split(",") if key.strip()]


F = TypeVar("F", bound=Callable[..., None])
SOURCE = click.Path()  # left as text, since it may be a URL
PATH, KEYS = click.Path(path_type=Path), _Keys()

KEEP = click.Choice(["drop", "keep"], case_sensitive=False)

workers_option = click.option(
    "--workers", type=click.IntRange(1, 1024), help="Default: one for each core."
)


class _OnSource(click.Command):
    """A click command with every source format's options, which are loaded only when needed."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from robodata_pipeline.cli.flags import format_flags

        *own, help = super().get_params(ctx)
        return [*own, *format_flags(), help]


def source_options(command: F) -> F:
    """Adds the command-line options for a dataset's state, action, rate and failed episodes."""
    for option in (
        click.option("--failed", type=KEEP, help="Episodes marked as failed. Default: drop."),
        click.option("--fps", type=float, help="Steps in a second. Bags are read at this rate."),
        click.option("--action", type=KEYS, help="Those that make up the action."),
        click.option("--state", type=KEYS, help="The source's keys that make up the state."),
    ):
        command = option(command)
    return command


def sample_options(command: F) -> F:
    """Adds the command-line options that choose a dataset's cameras, and how they are stored."""
    for option in (
        click.option("--shards", help="video, for H.264 in place of JPEG samples: far smaller."),
        click.option("--columns", type=KEYS, help="Further columns to pack, such as a reward."),
        click.option("--swap-red-blue", type=bool, help="Whether the images are stored as BGR."),
        click.option("--depth-unit", help="mm, cm or m, where the source does not say."),
        click.option("--depth", type=KEYS, help="The depth cameras to pack. Default: none."),
        click.option("--cameras", type=KEYS, help="In order; '' for none. Default: all."),
    ):
        command = option(command)
    return command


config_option = click.option(
    "--config",
    type=PATH,
    metavar="FILE",
    help="The datasets.yaml to use. Default: $ROBODATA_CONFIG, else the one in this folder.",
)


def choice(*words: str) -> "click.Choice[str]":
    return click.Choice(words, case_sensitive=False)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RobodataError as error:
            complain(str(error))
        except BrokenPipeError:
            raise  # click's to handle
        except OSError as error:
            complain(explain_os_error(error))
        except MemoryError:
            complain(OUT_OF_MEMORY)
        except KeyboardInterrupt:
            complain("interrupted. Nothing published is lost, and finished episodes are kept.")
            sys.exit(130)
        sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="robodata-pipeline")
@config_option
def main(config: Path | None) -> None:
    """Review robot recordings, build them into training data, and keep that up to date.

    \b
    From a recording to a trained policy:
      robodata review PATH   watch its episodes, and mark, trim or reword them
      robodata add PATH      add it to datasets.yaml, unless an edit already has
      robodata build         write the dataset, and print how to train on it
    """
    # No matrix is multiplied here, and idle BLAS threads slow every process's start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would search every installed package for its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports and listings make many objects and no garbage. Searching them costs a tenth of a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _config_file(given: Path | None) -> Path:
    """Returns the path of datasets.yaml, using the --config option if it was given.

    That option may come before or after the subcommand's name.
    """
    from robodata_pipeline.config.project import find_config

    return find_config(given or click.get_current_context().find_root().params["config"])


@main.command()
@config_option
def demo(config: Path | None) -> None:
    """Write a small synthetic dataset and build it."""
    from robodata_pipeline.cli.demo import run_demo

    run_demo(_config_file(config))


@main.command(cls=_OnSource)
@click.argument("path", type=SOURCE)
@click.option("--name", help="The dataset's name. Default: derived from the folder's.")
@source_options
@sample_options
@config_option
def add(path: str, name: str | None, config: Path | None, **keys: Any) -> None:
    """Add a recording to datasets.yaml, to review and train on it.

    PATH may be hf://datasets/owner/name, s3://bucket/prefix or gs://bucket/prefix.
    """
    from robodata_pipeline.cli.add import add_dataset

    choices = {setting: chosen for setting, chosen in keys.items() if chosen is not None}
    add_dataset(_config_file(config), path, name, choices)


@main.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--force", is_flag=True, help="Read the source again, and reuse nothing.")
@config_option
def build(names: tuple[str, ...], force: bool, config: Path | None) -> None:
    """Bring datasets and mixtures up to date, ready for training."""
    from robodata_pipeline.cli.build import build_datasets

    build_datasets(_config_file(config), names, force)


@main.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--json", "as_json", is_flag=True, help="Print it for a program to read.")
@config_option
def status(names: tuple[str, ...], as_json: bool, config: Path | None) -> None:
    """Show what is out of date, why, and what a build would take."""
    from robodata_pipeline.cli.status import show_status

    show_status(_config_file(config), names, as_json)


@main.command()
@click.argument("name")
@click.option("--to", required=True, help="A folder, FILE.tar or hf://datasets/owner/name.")
@click.option(
    "--format", type=choice("lerobot", "rlds", "shards"), default="lerobot", show_default=True
)
@click.option("--version", help="A stored version or its label. Default: build, and take that.")
@click.option("--public", is_flag=True, help="On the Hub, let everyone see it.")
@click.option("--yes", "-y", is_flag=True, help="Overwrite without asking.")
@config_option
def export(name: str, config: Path | None, **options: Any) -> None:
    """Hand a dataset over, with a card and checksums."""
    from robodata_pipeline.cli.export import export_dataset

    export_dataset(_config_file(config), name, **options)


@main.command()
@click.argument("name", metavar="NAME|PATH")
@click.option("--source", is_flag=True, help="Also read the source again, and compare.")
@config_option
def verify(name: str, source: bool, config: Path | None) -> None:
    """Check every checksum and count of a published dataset, or of a mixture's datasets.

    PATH is a version's folder, or a folder or tar file that was handed over. It needs no config.
    """
    from robodata_pipeline.cli.export import is_path, verify_copy
    from robodata_pipeline.cli.upkeep import verify_dataset

    if not is_path(name, _config_file(config)):
        verify_dataset(_config_file(config), name, source)
    elif source:
        raise click.UsageError("--source needs a dataset's name, not a path.")
    else:
        verify_copy(name)


@main.command()
@click.argument("name")
@click.argument("version", required=False)
@config_option
def pin(name: str, version: str | None, config: Path | None) -> None:
    """Hold a dataset's statistics still, so that it grows cheaply.

    They are those of today's episodes, or of a VERSION, which may be a label.
    """
    from robodata_pipeline.cli import upkeep

    upkeep.pin(_config_file(config), name, version)


@main.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print it for a program to read.")
@config_option
def log(name: str, as_json: bool, config: Path | None) -> None:
    """List a dataset's versions, newest first, and what each changed."""
    from robodata_pipeline.cli.history import show_log

    show_log(_config_file(config), name, as_json)


@main.command()
@click.argument("name")
@click.argument("first", metavar="A")
@click.argument("second", metavar="[B]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print it for a program to read.")
@config_option
def diff(name: str, first: str, second: str | None, as_json: bool, config: Path | None) -> None:
    """Compare two versions' episodes, settings and statistics.

    A and B are versions or labels. Without B, it is the current version.
    """
    from robodata_pipeline.cli.history import show_diff

    show_diff(_config_file(config), name, first, second, as_json)


@main.command()
@click.argument("name")
@click.argument("version", required=False)
@click.option("--as", "label", metavar="LABEL", help="It then works wherever a version does.")
@click.option("--remove", is_flag=True, help="Take the label away, or all labels of VERSION.")
@config_option
def keep(
    name: str, version: str | None, label: str | None, remove: bool, config: Path | None
) -> None:
    """Name a version and its exports, and protect them from gc.

    Without VERSION, it is the current one.
    """
    from robodata_pipeline.cli import history

    if remove and (wanted := label or version):
        history.stop_keeping(_config_file(config), name, wanted)
    elif label:
        history.keep(_config_file(config), name, version, label)
    else:
        raise click.UsageError("Give a label, as in --as paper.")


@main.command()
@click.argument("name")
@click.option("--remove-lost", is_flag=True, help="Take out choices whose recording is lost.")
@click.option("--as-written", is_flag=True, help="Accept all choices for what they name today.")
@config_option
def relock(name: str, remove_lost: bool, as_written: bool, config: Path | None) -> None:
    """Have edits follow their recordings after renumbering."""
    from robodata_pipeline.cli import upkeep

    if remove_lost and as_written:
        raise click.UsageError("--as-written removes nothing. Give one of the two options.")
    upkeep.relock(_config_file(config), name, remove_lost, as_written)


@main.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print it for a program to read.")
@click.option("--flagged", is_flag=True, help="Only the flagged episodes, worst first.")
@click.option("--where", metavar="SQL", help="Only those that meet this, such as 'length > 100'.")
@config_option
def episodes(
    name: str, as_json: bool, flagged: bool, where: str | None, config: Path | None
) -> None:
    """Measure each episode, and flag those that stand out."""
    from robodata_pipeline.cli.episodes import show_episodes

    show_episodes(_config_file(config), name, as_json, flagged, where)


@main.command()
@click.argument("name")
@click.option("--out", type=PATH, metavar="FILE", help="Default: NAME-report.html.")
@config_option
def report(name: str, out: Path | None, config: Path | None) -> None:
    """Write a dataset's frames, figures and checks as an HTML page."""
    from robodata_pipeline.cli.episodes import write_report

    write_report(_config_file(config), name, out)


@main.command()
@click.argument("name", metavar="NAME|PATH")
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 3001, or else a free one.")
@config_option
def review(name: str, port: int | None, config: Path | None) -> None:
    """Serve a page to watch a dataset's episodes, and to drop, trim or reword them.

    PATH is a recording's folder, file or URL. The first edit writes it into datasets.yaml.
    """
    from robodata_pipeline.cli.review import serve_review

    serve_review(_config_file(config), name, port)


@main.command("gc")
@click.option("--yes", "-y", is_flag=True, help="Delete without asking.")
@config_option
def free_space(yes: bool, config: Path | None) -> None:
    """Delete old versions and unused cache entries, after asking."""
    from robodata_pipeline.cli.upkeep import collect_garbage

    collect_garbage(_config_file(config), yes)


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@config_option
def dev(port: int, config: Path | None) -> None:
    """Serve the Dagster UI and its daemon on this machine."""
    from robodata_pipeline.cli.dev import serve

    serve(_config_file(config), port)


@main.command(cls=_OnSource)
@click.option("--src", type=SOURCE, required=True, help="The dataset's folder or URL.")
@click.option("--out", type=PATH, required=True, help="Where the shards and the manifest go.")
@click.option("--name", help="Starts every sample's key. Default: derived from the folder's name.")
@click.option("--chunk", default=50, show_default=True, help="Actions in each sample.")
@click.option("--maxcount", default=3000, show_default=True, help="Most samples in a shard.")
@click.option("--embodiment-id", default=0, show_default=True)
@source_options
@sample_options
@workers_option
def pack(src: str, out: Path, name: str | None, workers: int | None, **flags: Any) -> None:
    """Pack one dataset into a folder, with no config or Dagster."""
    from robodata_pipeline.cli.pack import pack_dataset

    flags["max_samples"] = flags.pop("maxcount")
    pack_dataset(src, out, name, flags, workers)


@main.command(cls=_OnSource)
@click.argument("path", type=SOURCE)
@click.option("--out", type=PATH, metavar="FILE", help="Without it, the figures are only shown.")
@click.option(
    "--format", type=choice("native", *STATS_FORMATS), default="native", help="Of that file."
)
@source_options
@click.option("--name", help="In the keys of openvla, octo and genie. Default: the folder's.")
@click.option("--space", type=choice("joint", "eef"), help="In genie's keys. Default: joint.")
@click.option("--unfiltered", is_flag=True, help="For genie: the mean and std of all rows.")
@click.option("--grippers", type=KEYS, help="For openvla and octo: dimensions that stay raw.")
@click.option("--layout", type=choice("nested", "flat"), help="For those two: under --name or not.")
@click.option("--fingerprints/--no-fingerprints", default=True, help="For groot. N1.5 wants none.")
@click.option("--action-form", type=choice("absolute", "delta", "relative"))
@click.option("--dimensions", type=KEYS, help="The action's dimensions that take that form.")
@click.option("--state-dimensions", type=KEYS, help="What relative ones are measured from.")
@click.option("--poses", metavar="YAML", help="Those to compose, as in an entry's action_form.")
@click.option("--force-form", "force", is_flag=True, help="Even if the action looks like deltas.")
@click.option("--chunk", default=50, show_default=True, help="Where figures cover chunks.")
@click.option("--method", default="mean_std", show_default=True, help="For the warnings' values.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Use N episodes, at random.")
@click.option("--seed", default=0, show_default=True)
@click.option("--max-bad-fraction", default=0.0, help="The share of episodes that may be skipped.")
@workers_option
def stats(
    path: str, out: Path | None, sample: int | None, workers: int | None, **flags: Any
) -> None:
    """Compute exact statistics, with no config, Dagster or video."""
    from robodata_pipeline.cli.stats import report_stats

    def group(*names: str) -> dict[str, Any]:
        return {name: flags.pop(name) for name in names}

    format = flags.pop("format")
    options = group("name", "space", "unfiltered", "grippers", "layout", "fingerprints")
    flags["stats_formats"] = {} if format == "native" else {format: options}
    form = group("dimensions", "state_dimensions", "poses", "force")
    flags["action_form"] = {"kind": flags["action_form"], **form}
    flags["normalization"] = group("method")
    report_stats(path, out, sample, workers, flags)
