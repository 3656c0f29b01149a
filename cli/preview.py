from pathlib import Path
from typing import Annotated

import typer

from .options import Store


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
    from framestore.reports import preview as sheets
    from framestore.store.framestore import FrameStore

    sheets.preview(FrameStore(store), out, video, stripes)
    print(f"Wrote {quoted(out)}.")
