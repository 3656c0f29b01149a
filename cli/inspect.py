from typing import Annotated

import typer

from .options import Json, Store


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

    from framestore.reports import diagram, summary
    from framestore.store.framestore import FrameStore

    opened = FrameStore(store)
    figures = summary.describe(opened)
    if stripes is not None:
        figures["stripes"] = diagram.describe(opened, stripes, shutil.get_terminal_size().columns)
    if videos:
        figures["video_list"] = summary.video_list(opened)
    if stats:
        figures["stats"] = summary.channel_stats(opened)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        print(*summary.lines(figures), sep="\n")
        if stripes is not None:
            print("", *diagram.lines(figures["stripes"]), sep="\n")
