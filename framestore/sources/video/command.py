"""The ffmpeg command that turns a video into the RGB frames that a player shows.

Users' text appears in one argument, the input's `file:` URL, and never in the filter graph.
"""

from collections.abc import Iterator

import ffmpeg

from framestore.format.manifest import Settings
from framestore.sources.geometry import MAX_PIXELS
from framestore.sources.video import files
from framestore.sources.video.ffmpeg_binary import applies_container_crops
from framestore.sources.video.properties import Properties

# The scaler's default way to RGB is up to three levels too dark. Going through planar RGB with
# full chroma is as exact as `accurate_rnd`, at half its cost. `sws_dither` changes no pixel here:
# it only rules out the inexact shortcut that is taken when nothing is resized.
_EXACT = "flags=bicubic+full_chroma_int:sws_dither=ed"
_INPUT = "<input>"  # Stands in for the path, which ffmpeg-python refuses unless it is UTF-8.


def filters(properties: Properties, settings: Settings) -> Iterator[str]:
    """Each chain starts with a scaler, the one filter that copes with a size change midway."""
    if properties.late_keyframe:
        yield "select='gt(selected_n+key,0)'"  # Older codecs paint what comes before it on grey.
    if properties.interlaced and min(properties.width, properties.height) >= 8:
        yield f"scale={properties.width}:{properties.height}:interl=-1"
        yield "bwdif=mode=send_frame:deint=interlaced"
    geometry = properties.geometry(settings)
    _, scaled, stored = geometry
    height, width = scaled[::-1] if properties.transposed else scaled
    if properties.hdr_transfer:
        matrix = "auto" if properties.tagged else "bt2020"
        primaries = "bt709" if properties.bt709_primaries else "bt2020"
        yield f"scale={width}:{height}:{_EXACT}:in_color_matrix={matrix},format=gbrp16le"
        # 203 nits, HDR's reference white, becomes about white. Highlights roll off above 70%.
        yield f"setparams=colorspace=gbr:range=pc:color_primaries={primaries}"
        yield f"zscale=tin={properties.hdr_transfer}:t=linear:npl=203:agamma=0,format=gbrpf32le"
        yield "zscale=p=bt709,tonemap=mobius:param=0.7:desat=0,zscale=t=bt709,format=gbrp"
    else:
        yield f"scale={width}:{height}:{_EXACT},format=gbrp"
    # ffmpeg's own rotation would come first: on full-size frames, and before deinterlacing.
    turns = {
        "transpose=cclock_flip": properties.transposed,
        "hflip": properties.flip_x,
        "vflip": properties.flip_y,
    }
    yield from (name for name, wanted in turns.items() if wanted)
    if scaled != stored:
        top, left = geometry.corner
        yield f"{settings.fit}={stored.width}:{stored.height}:{left}:{top}"


def command(
    program: str, path: str, properties: Properties, settings: Settings, threads: int, stamps: int
) -> list[str]:
    """Frames go to stdout, and each one's time in microseconds to the descriptor `stamps`."""
    graph = [
        *filters(properties, settings),
        "settb=AVTB",
        "metadata=add:key=k:value=1",  # Only frames that have metadata are printed.
        f"metadata=print:key=k:direct=1:file='pipe\\:{stamps}'",
    ]
    opened = ffmpeg.input(
        _INPUT,
        **files.OPEN_OPTIONS,
        # PyAV cannot see a container's crop, so the rest would be stretched to the probed size.
        **({"apply_cropping": "codec"} if applies_container_crops(program) else {}),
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
    return [f"file:{path}" if w == _INPUT else w for w in output.compile([program, *general])]
