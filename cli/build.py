import sys
from typing import Annotated, Any

import typer

from .read import Json, Store


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def build(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A folder of videos, one video, a tar or a store."),
    ],
    store: Store,
    size: Annotated[
        str | None, _option("256|340x256|native", "Short side (default 256), or WIDTHxHEIGHT.")
    ] = None,
    fit: Annotated[
        str | None, _option("crop|pad|stretch", "How an exact size is reached (default crop).")
    ] = None,
    fps: Annotated[float | None, _option("F", "Resample (default: every frame once).")] = None,
    codec: Annotated[
        str | None, _option("raw|jpeg|h264", "raw (default) is fastest, and h264 smallest.")
    ] = None,
    quality: Annotated[int | None, _option("1-100", "JPEG quality (default 90).")] = None,
    crf: Annotated[
        int | None, _option("0-51", "H.264 quality; lower is better (default 20).")
    ] = None,
    group: Annotated[
        int | None,
        _option("1-250", "Frames in an H.264 chunk; few suit single frames (default 25)."),
    ] = None,
    audio: Annotated[int | None, _option("RATE", "Store the sound too, at 16000 Hz, say.")] = None,
    audio_channels: Annotated[
        int | None, _option("N", "Mix the sound to these (default 1).")
    ] = None,
    sidecars: Annotated[
        str | None, _option("SUFFIX,...", "Files beside each video, as in txt,json,action.npy.")
    ] = None,
    cameras: Annotated[
        list[str] | None, _option("NAME,...", "The cameras of each video, as in top,wrist.")
    ] = None,
    camera_clock: Annotated[
        str | None, _option("shared|own", "Whether the cameras' timestamps can be compared.")
    ] = None,
    include: Annotated[
        list[str] | None, _option("GLOB", "Take just the files that match; repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, _option("GLOB", "Leave out the files that match; repeatable.")
    ] = None,
    images: Annotated[
        float | None, _option("FPS", "Take each folder of images as a video at this rate.")
    ] = None,
    prefix: Annotated[str | None, _option("TEXT", "Put this before every key.")] = None,
    labels: Annotated[
        list[str] | None, _option("[SPLIT=]FILE", "A label file or a quoted glob; repeatable.")
    ] = None,
    add_labels: Annotated[
        list[str] | None, _option("[SPLIT=]FILE", "As --labels, but other videos keep theirs.")
    ] = None,
    video_column: Annotated[
        str | None, _option("NAME", "The label files' column that names the video.")
    ] = None,
    label_column: Annotated[
        str | None, _option("NAME", "The label files' column that holds the label.")
    ] = None,
    classes: Annotated[str | None, _option("FILE", "Names and orders the classes.")] = None,
    only_listed: Annotated[
        bool, typer.Option("--only-listed", help="Skip videos that no label file lists.")
    ] = False,
    workers: Annotated[int | None, _option("N", "Videos at once (default: all cores).")] = None,
    shard_size: Annotated[str | None, _option("SIZE", "Size of a shard (default 1GiB).")] = None,
    scheduler: Annotated[str | None, _option("ADDRESS", "Build on this Dask cluster.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on an unreadable or damaged video.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Store videos and sidecars that have changed.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the whole store, instead of adding to it.")
    ] = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Decode again what is damaged in the store.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate the size, and write nothing.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")] = False,
    as_json: Json = False,
) -> None:
    """Decode videos into a store, or add to one.

    Run it again to resume. Options left out are taken from the store.

    Example: framestore build videos videos.store --size 256
    """
    import json
    from dataclasses import asdict

    import framestore
    from framestore.common.text import problem_lines

    # An option that may be repeated is an empty tuple if it is left out.
    given = {name: value for name, value in context.params.items() if value != ()}
    del given["as_json"]
    report = framestore.build(**given)
    for line in problem_lines(report.failed, report.warnings) if quiet else ():
        print(line, file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    elif dry_run or not quiet:
        print(report)
