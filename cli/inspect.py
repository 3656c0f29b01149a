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
    facts = summary.describe(opened)
    if stripes is not None:
        facts["stripes"] = diagram.describe(opened, stripes, shutil.get_terminal_size().columns)
    if videos:
        facts["video_list"] = summary.video_list(opened)
    if stats:
        facts["stats"] = summary.channel_stats(opened)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    print(*summary.lines(facts), sep="\n")
    if stripes is not None:
        print("", *diagram.lines(facts["stripes"]), sep="\n")
