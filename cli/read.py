"""The commands that only read a store, and the parameters that `build` shares with them."""

from pathlib import Path
from typing import Annotated

import typer

Store = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def inspect(
    store: Store,
    as_json: Json = False,
    videos: Annotated[bool, typer.Option("--videos", help="List each video.")] = False,
    stats: Annotated[
        bool, typer.Option("--stats", help="Channel means and deviations, from a sample.")
    ] = False,
    stripes: Annotated[
        int | None, typer.Option(metavar="ROWS", help="Draw how the videos fall into stripes.")
    ] = None,
) -> None:
    """Show what a store holds.

    Example: framestore inspect videos.store --stripes 8
    """
    import json
    import shutil

    from framestore.reports import summary
    from framestore.store.framestore import FrameStore

    opened = FrameStore(store)
    figures = summary.describe(opened)
    if stripes is not None:
        width = shutil.get_terminal_size().columns
        figures["stripes"] = summary.stripes_diagram(opened, stripes, width)
    if videos:
        figures["video_list"] = summary.video_list(opened)
    if stats:
        figures["stats"] = summary.channel_stats(opened)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        print(*summary.lines(figures), sep="\n")


def preview(
    store: Store,
    out: Annotated[Path, typer.Argument(metavar="OUT.png", help="The picture to write.")],
    video: Annotated[str | None, typer.Option(metavar="KEY", help="Show one video.")] = None,
    stripes: Annotated[
        int | None, typer.Option(metavar="ROWS", help="Show the first steps of each row.")
    ] = None,
) -> None:
    """Write a contact sheet of a sample of the videos.

    Example: framestore preview videos.store sheet.png
    """
    from framestore.common.text import quoted
    from framestore.reports.preview import write_contact_sheet
    from framestore.store.framestore import FrameStore

    write_contact_sheet(FrameStore(store), out, video, stripes)
    print(f"Wrote {quoted(out)}.")


def verify(store: Store, as_json: Json = False) -> None:
    """Check every video against its checksum.

    Example: framestore verify videos.store
    """
    import json
    from dataclasses import asdict

    from framestore.store import integrity
    from framestore.store.framestore import FrameStore

    snapshot = FrameStore(store).selection.snapshot
    report = integrity.verify(snapshot)
    lines = report.lines(snapshot.storage.remedy)
    print(json.dumps(asdict(report), indent=2) if as_json else "\n".join(lines))
    raise typer.Exit(1 if report.damaged else 0)
