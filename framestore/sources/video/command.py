"""The ffmpeg command that flips a video into the RGB frames that a player shows.

Users' text appears in one argument, the input's `file:` URL, and never in the filter graph.
"""

from collections.abc import Iterator

import ffmpeg

from framestore.format.manifest import Settings
from framestore.sources.file import InputFile
from framestore.sources.geometry import MAX_PIXELS
from framestore.sources.video import containers
from framestore.sources.video.properties import Properties, Start

_INPUT = "<input>"  # Stands in for the URL, which ffmpeg-python refuses unless it is UTF-8.


def _deinterlace(properties: Properties) -> Iterator[str]:
    if min(properties.width, properties.height) < 8:
        return
    # Broadcasts and DVDs switch between progressive and interlaced pictures midway.
    may_switch = properties.container in ("mpeg", "mpegts") or properties.codec == "mpeg2video"
    if properties.interlaced or may_switch:
        yield f"scale={properties.width}:{properties.height}:interl=-1"
        yield "bwdif=mode=send_frame:deint=interlaced"


def filters(properties: Properties, settings: Settings) -> Iterator[str]:
    """A scaler comes before any other filter of pixels, since only it copes with a new size."""
    if properties.start is Start.LATE_KEYFRAME:
        yield "select='gt(selected_n+key,0)'"  # Older codecs give grey frames until a keyframe.
    limited = properties.colour.mistaken_for_full()
    yield properties.colour.retag(limited)
    yield from _deinterlace(properties)
    geometry = properties.geometry(settings)
    _, scaled, stored = geometry
    height, width = scaled[::-1] if properties.transposed else scaled
    yield from properties.colour.to_rgb(width, height, limited)
    # ffmpeg's own rotation would come first: on full-size frames, and before deinterlacing.
    flips = {
        "transpose=cclock_flip": properties.transposed,
        "hflip": properties.flip_x,
        "vflip": properties.flip_y,
    }
    yield from (name for name, wanted in flips.items() if wanted)
    if scaled != stored:
        top, left = geometry.corner
        yield f"{settings.fit}={stored.width}:{stored.height}:{left}:{top}"


def command(
    program: str,
    file: InputFile,
    properties: Properties,
    settings: Settings,
    threads: int,
    stamps: int,
) -> list[str]:
    """Frames go to stdout, and each one's time in microseconds to the descriptor `stamps`."""
    span = properties.span
    graph = [
        *([f"trim=end_frame={span.frames}"] if span else []),
        *filters(properties, settings),
        "settb=AVTB",
        "metadata=add:key=k:value=1",  # Only frames that have metadata are printed.
        f"metadata=print:key=k:direct=1:file='pipe\\:{stamps}'",
    ]
    opened = ffmpeg.input(
        _INPUT,
        **containers.open_options(file),
        # PyAV cannot see a container's crop, so the rest would be stretched to the probed size.
        apply_cropping="codec",
        **properties.colour.input_options(properties.codec),
        **({"flags2": "+showall"} if properties.start is Start.NO_KEYFRAME else {}),
        **({"seek_timestamp": 1, "ss": f"{span.after:.6f}"} if span else {}),
        noautorotate=None,
        reinit_filter=0,  # Rebuilding the graph midway would lose the frame that bwdif holds.
        max_pixels=MAX_PIXELS,
        threads=threads,
    )
    output = opened[f"v:{properties.stream}"].output(
        "pipe:1",
        vf=",".join(graph),
        format="rawvideo",
        pix_fmt="rgb24",
        threads=1,
        avioflags="direct",  # One write a frame, where its buffer would make many.
        # No frame is added or dropped, and the muxer sees timestamps that it cannot fault.
        fps_mode="passthrough",
        **{"bsf:v": "setts=ts=N"},
    )
    general = ["-nostdin", "-loglevel", "repeat+level+warning", "-filter_threads", str(threads)]
    return [containers.url(file) if w == _INPUT else w for w in output.compile([program, *general])]
