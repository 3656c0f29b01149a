"""The `framestore` program: its commands, and how each outcome becomes an exit status."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from framestore import __version__
from framestore.common.text import printable
from framestore.errors import FrameStoreError, FrameStoreWarning, OptionError

from . import build, curate, read

app = typer.Typer(
    help="Decode a folder of videos once; then read any frame at the speed of memory.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Importing rich would treble the time of --help.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"framestore {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", help="Print the version.", callback=_print_version, is_eager=True
)


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def _with_exit_status(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except FrameStoreError as error:
            message = "\n".join(map(printable, str(error).split("\n")))
            print(f"Error: {message}", file=sys.stderr)
            raise typer.Exit(2 if isinstance(error, OptionError) else 1) from None
        except KeyboardInterrupt:
            advice = " Run the same command again to go on." if command is build.build else ""
            print(f"Interrupted.{advice}", file=sys.stderr, flush=True)
            os._exit(130)  # sys.exit would wait for threads in an fsync or a stalled request.

    return run


for _command in (
    build.build,
    curate.remove,
    curate.update,
    read.inspect,
    read.preview,
    read.verify,
):
    app.command()(_with_exit_status(_command))


def _show_warning(message: Warning | str, *_where: object, **_named: object) -> None:
    print(f"warning: {printable(str(message))}", file=sys.stderr)


def show_warnings() -> None:
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", FrameStoreWarning)


def main() -> None:
    show_warnings()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="framestore")
