"""The commands that change a store's index, and need no SOURCE."""

from typing import Annotated

import typer

from .read import Store

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change; write nothing.")]


def remove(
    store: Store,
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY...]", help="Whole keys, not patterns.")
    ] = None,
    from_file: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="A list or table of videos.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Bring these videos back.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Take videos out of a store, and keep them out of later builds.

    Example: framestore remove videos.store cats/blurred.mp4
    """
    import framestore

    print(framestore.remove(store, keys, from_file=from_file, undo=undo, dry_run=dry_run))


def update(
    store: Store,
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="CSV, JSON or Parquet, with a row for a video.")
    ],
    video_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that names the video.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Set labels, splits and meta from a table.

    Example: framestore update videos.store scores.csv
    """
    import framestore

    print(framestore.update(store, table, video=video_column, dry_run=dry_run))
