"""The `shardfeed` command."""

import gc
import logging
import sys
from typing import Annotated

import typer

from shardfeed.commands.arguments import printable
from shardfeed.commands.convert import append, convert, index
from shardfeed.commands.derive import annotate, copy, merge, publish, remove, split, subset
from shardfeed.commands.inspect import bench, diff, doctor, info, preview, report, verify
from shardfeed.shards.errors import ShardfeedError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_MAKING, _READING = (convert, index), (info, verify, preview, report, diff, bench)
for command in (*_MAKING, *_READING, annotate, append, subset, split, merge, remove, copy, publish, doctor):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shardfeed {version('shardfeed')}")
        raise typer.Exit


@app.callback()
def shardfeed(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Convert image data sets to plain WebDataset shards with an index, and look at the result."""


def main() -> None:
    logging.basicConfig(format="warning: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="shardfeed")
    except ShardfeedError as error:
        print("error:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # the collection at exit would take a tenth of a second, and frees nothing that matters
