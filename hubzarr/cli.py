"""The command line. Each command parses options, makes one library call and prints."""

import contextlib
import json
import logging
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

import hubzarr
from hubzarr._common.text import counted, format_size
from hubzarr.errors import HubzarrError, HubzarrWarning

if TYPE_CHECKING:
    from hubzarr.write.plan import Plan

F = TypeVar("F", bound=Callable[..., Any])


class _Echo(logging.Handler):
    """Prints the library's log."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=record.levelno >= logging.WARNING)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {message}", err=True)


class _Command(click.Command):
    """Turns our errors and warnings into short messages."""

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("hubzarr"), _Echo()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.WARNING if ctx.params.get("as_json") else logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", HubzarrWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except HubzarrError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command goes on from here.", err=True)
            ctx.exit(130)
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


class _Group(click.Group):
    """Lists the commands as they stand here, the commonest first."""

    command_class = _Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(hubzarr.__version__, prog_name="hubzarr")
def main() -> None:
    """Upload, index and stream Zarr on the Hugging Face Hub.

    In every command, hf://buckets/ORG/NAME[/PREFIX] can take the place of ORG/REPO.

    \b
    hubzarr demo
    hubzarr upload ./store.zarr org/repo
    python -c 'import hubzarr; print(hubzarr.load("org/repo", streaming=True))'
    """


def _options(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
_revision = click.option(
    "--revision", metavar="REV", help="The branch, tag or commit.  [default: main]"
)
_create_pr = click.option(
    "--create-pr", is_flag=True, help="Open a pull request instead of committing."
)
_preview = click.option(
    "--preview/--no-preview",
    default=None,
    help="Write sample rows for the Hub's viewer.  [default: as last time, else on]",
)
_about: Callable[[Any], Any] = _options(
    click.option("--license", metavar="ID", help="The card's licence, such as cc-by-4.0."),
    click.option("--title", metavar="TEXT", help="The card's title. Any TEXT may be @FILE."),
    click.option("--description", metavar="TEXT", help="The card's description, in Markdown."),
    click.option("--citation", metavar="TEXT", help="How to cite the data, as text or BibTeX."),
)
_join = click.option(
    "--join",
    type=click.Choice(["exact", "inner", "outer", "position"], case_sensitive=False),
    help="Read stores that differ as one: by the columns and labels that all have (inner) or any "
    "has (outer), or as equal shapes at other places (position).  [default: as last time, else "
    "exact]",
)
_follow = click.option(
    "--follow-references",
    is_flag=True,
    help="Let references and HDF5 links lead outside their folder.",
)
_packing: Callable[[Any], Any] = _options(
    click.option("--name", metavar="NAME", help="The store's name.  [default: the source's]"),
    click.option("--split", metavar="NAME", help="The split to put it in.  [default: train]"),
    click.option(
        "--splits",
        metavar="NAME=FROM..TO,...",
        help="Divide the rows by their coordinate, as in train=1979..2018,test=2019..",
    ),
    click.option("--config", metavar="NAME", help="The config to put it in.  [default: default]"),
    _join,
    click.option(
        "--row-dim",
        metavar="NAME|AXIS",
        help="The dimension whose steps are the rows.  [default: inferred]",
    ),
    click.option("--append", is_flag=True, help="Extend the split's store along its rows."),
    click.option(
        "--update", is_flag=True, help="Add new rows and correct changed ones, by their coordinate."
    ),
    click.option(
        "--overwrite", is_flag=True, help="Replace the whole store that has the same name."
    ),
    click.option("--force", is_flag=True, help="Append even what has been appended before."),
    click.option(
        "--shard-size",
        metavar="SIZE",
        help="About how large a shard is.  [default: 256MB; 15MB in a store that --append or "
        "--update creates]",
    ),
    click.option(
        "--max-files",
        metavar="N",
        type=int,
        help="The most files that the repo may hold.  [default: 10000, or a million in a bucket]",
    ),
    click.option(
        "--chunks",
        metavar="DIM=N,...",
        help="Rechunk, as in time=1,y=256; -1 is a whole dimension.",
    ),
    click.option(
        "--keep-codecs",
        is_flag=True,
        help="Copy chunks in codecs outside the standard, such as JPEG. Readers then need them.",
    ),
    _preview,
    click.option(
        "--stats/--no-stats",
        default=None,
        help="Compute statistics of the values.  [default: on, unless the repo has data without]",
    ),
    _about,
    _follow,
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."
    ),
    click.option("--dry-run", is_flag=True, help="Print the plan and write nothing."),
    _json,
)


def _sources_and_target(_: click.Context, argument: click.Parameter, places: Any) -> Any:
    if len(places) < 2:  # Click would call the source missing when it is the target that is
        raise click.UsageError(f"Give both a source and where it goes: {argument.metavar}")
    return places


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _report(plan: "Plan", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(plan.to_dict(), indent=2))
    elif plan.dry_run:
        click.echo(f"{plan}\n\nThis was a dry run: nothing was written.")
    else:
        files = f"{counted(plan.sent_files, 'data file')} ({format_size(plan.sent_bytes)})"
        done = (
            f"Sent {files} in {counted(plan.commits, 'commit')}." if plan.url else f"Wrote {files}."
        )
        click.echo(done if plan.commits else "Nothing to do: it is all there already.")
        if plan.room_rows is not None:  # an append or an update
            click.echo(f"Rows: {plan.row_counts()}.")
        click.echo(f"{plan.url or plan.target}\n{plan.load}")


@main.command(short_help="Upload Zarr, NetCDF or HDF5 to a repo or a bucket.")
@click.argument("places", metavar="SOURCE... ORG/REPO", nargs=-1, callback=_sources_and_target)
@_packing
@click.option("--private", is_flag=True, help="Create the repo as a private one.")
@_revision
@_create_pr
@click.option(
    "--scratch-dir", metavar="DIR", help="Where shards wait to be sent.  [default: the temp folder]"
)
def upload(places: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Upload arrays as sharded, consolidated Zarr v3, with an index, a card and a preview.

    A SOURCE is Zarr (a folder, a zip or a file of references), NetCDF, HDF5 or .h5ad, or a folder
    or a glob of these. It may be a URL.

    After an interruption, the same command goes on where it stopped.

    \b
    hubzarr upload ./store.zarr org/repo --dry-run
    hubzarr upload "era5/*.nc" org/era5 --splits train=..2018,test=2019..
    hubzarr upload today.nc org/era5 --update
    """
    _report(hubzarr.upload(places[:-1], places[-1], **_given(options)), as_json)


@main.command(short_help="Write what upload would, into a folder.")
@click.argument("places", metavar="SOURCE... DIR", nargs=-1, callback=_sources_and_target)
@_packing
def pack(places: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Write the same tree as `upload` into a folder.

    \b
    hubzarr pack ./store.zarr ./packed
    """
    _report(hubzarr.pack(places[:-1], places[-1], **_given(options)), as_json)


@main.command(short_help="Index the stores in a folder or a repo, in place.")
@click.argument("target", default=".")
@click.option("--check", is_flag=True, help="Write nothing, and fail if the index is out of date.")
@click.option("--output", metavar="FILE", help="Write only the index, for load(..., index=FILE).")
@click.option("--sort", is_flag=True, help="Put the stores of each split in the order of time.")
@_join
@_preview
@click.option(
    "--stats/--no-stats",
    default=None,
    help="Compute the statistics that are missing, which reads those stores; or delete them all.  "
    "[default: keep those that still hold]",
)
@_about
@_revision
@_create_pr
def index(target: str, **options: Any) -> None:
    """Write the index, card and preview for the stores in TARGET. No data moves.

    TARGET is a folder (by default, this one) or ORG/REPO.

    \b
    hubzarr index org/repo
    hubzarr index their/repo --output index.json
    """
    report = hubzarr.index(target, **options)
    outcome = (
        f"Wrote {options['output'] or 'the index'}" if report.changed else "The index is up to date"
    )
    click.echo(f"{outcome}: {counted(report.stores, 'store')}, {counted(report.rows, 'row')}.")
    for line in [*([report.url] if report.url and not options["output"] else []), *report.advice]:
        click.echo(line)


@main.command(short_help="Print a dataset's splits, columns and statistics.")
@click.argument("target")
@_revision
@_json
def info(target: str, revision: str | None, as_json: bool) -> None:
    """Print the splits, columns, statistics and stores of TARGET, a folder or ORG/REPO.

    \b
    hubzarr info org/repo
    """
    from hubzarr.card.info import format_info

    facts = hubzarr.info(target, revision=revision)
    click.echo(json.dumps(facts, indent=2) if as_json else format_info(facts))


@main.command(short_help="Check a dataset against its index, and against its source.")
@click.argument("target")
@click.option(
    "--source", metavar="SOURCE", multiple=True, help="Also compare every value with this source."
)
@_follow
@_revision
def verify(target: str, source: tuple[str, ...], **options: Any) -> None:
    """Check the files of TARGET against its index by size and hash, without downloading them.

    \b
    hubzarr verify org/repo --source ./store.zarr
    """
    report = hubzarr.verify(target, source or None, **options)
    click.echo(
        f"OK: {counted(report.files, 'file')} ({format_size(report.bytes)}) match the index."
    )
    if source:
        click.echo(
            f"OK: every value of {counted(report.compared_arrays, 'array')} equals the source's."
        )


@main.command(short_help="Show a dataset as an HTML page.")
@click.argument("target")
@click.option("--output", metavar="FILE", help="Save the page here instead of opening it.")
@_revision
def view(target: str, output: str | None, revision: str | None) -> None:
    """Show TARGET, a store, a folder or ORG/REPO, as one self-contained HTML page.

    \b
    hubzarr view ./store.zarr
    """
    click.echo(hubzarr.view(target, output, revision=revision))


@main.command(short_help="Serve a dataset as plain Zarr to other programs.")
@click.argument("target")
@click.option("--port", metavar="N", default=0, help="The port.  [default: any that is free]")
@_revision
@click.option("--index", metavar="FILE", help="Use this file from `hubzarr index --output`.")
@click.option("--cache/--no-cache", default=True, help="Keep what is read on disk.  [default: on]")
@click.option("--cache-size", metavar="SIZE", help="The most that is kept.  [default: 50GB]")
def serve(target: str, **options: Any) -> None:
    """Serve the stores of TARGET, a folder or ORG/REPO, as plain Zarr over HTTP, until Ctrl-C.

    It is read-only, and only for this machine. The URLs hold a secret that is new each time.

    \b
    hubzarr serve org/repo --revision v1.0
    """
    with hubzarr.serve(target, **_given(options)) as server, contextlib.suppress(KeyboardInterrupt):
        click.echo(f"{server.directions()}\n\nPress Ctrl-C to stop.")
        while True:
            time.sleep(3600)


@main.command(short_help="Take one store out of a dataset.")
@click.argument("target")
@click.argument("name")
@click.option("--split", metavar="NAME", help="Its split, if the name is in several.")
@click.option("--config", metavar="NAME", help="Its config, if the name is in several.")
@_revision
@_create_pr
def remove(target: str, name: str, **options: Any) -> None:
    """Delete the store NAME from TARGET, a folder or ORG/REPO, and update the index.

    \b
    hubzarr remove org/repo 2016_001
    """
    pull_request = hubzarr.remove(target, name, **options)
    click.echo(f"Opened {pull_request}" if pull_request else f"Removed {name} from {target}.")


@main.command(short_help="Show or clear the disk cache of streaming.")
@click.argument("folder", required=False)
@click.option("--clear", is_flag=True, help="Delete all that it holds.")
def cache(folder: str | None, clear: bool) -> None:
    """Show how much `serve` and load(..., cache=True) keep on disk, or load(..., cache=FOLDER).

    Whole files that streaming=False has downloaded are in the Hub's cache: see `hf cache`.

    \b
    hubzarr cache --clear
    """
    from hubzarr.api.inspecting import cache as inspect

    place, files, size = inspect(folder, clear)
    held = f"{format_size(size)} of {counted(files, 'file')}"
    click.echo(f"Cleared {held} from {place}" if clear else f"{place} holds {held}.")


@main.command(short_help="Try it all out, with no account and no network.")
def demo() -> None:
    """Go from NetCDF files to a normalised training batch, against a local stand-in for the Hub.

    Without the extra hubzarr[netcdf], it starts from Zarr stores.

    \b
    hubzarr demo
    """
    from hubzarr.api.demo import demo as run

    for line in run():
        click.echo(line)
