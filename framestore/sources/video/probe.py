"""Probing a video with PyAV, which takes milliseconds where starting ffprobe takes a hundred."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any

import av
from av.codec.context import Flags2
from av.container import InputContainer

from framestore.common.shapes import Size
from framestore.errors import BadVideoError
from framestore.sources.file import InputFile
from framestore.sources.geometry import check_size
from framestore.sources.video import containers, tracks
from framestore.sources.video.colour import FULL, Colour
from framestore.sources.video.packets import Packets
from framestore.sources.video.properties import Properties, Start
from framestore.sources.video.truncation import ends_early

# Before version 19, PyAV raises on tags that are not UTF-8 unless it is given this argument.
_ANY_TAGS: dict[str, Any] = {}
if int(av.__version__.partition(".")[0]) < 19:
    _ANY_TAGS["metadata_errors"] = "replace"


class _NoPictureError(BadVideoError):
    pass


@contextmanager
def opened(file: InputFile, **demuxer_options: str) -> Iterator[InputContainer]:
    options = containers.open_options(file) | demuxer_options
    try:
        container = av.open(
            containers.url(file),
            "r",
            format=options.pop("format", None),
            container_options=options,
            **_ANY_TAGS,
        )
    except av.FFmpegError as error:
        if containers.is_mp4(file):
            raise BadVideoError(
                "truncated: no index (the MP4 'moov' box), or a damaged one"
            ) from error
        raise BadVideoError("not a video, or its header is damaged or truncated") from error
    with container:
        yield container


def probe(file: InputFile) -> Properties:
    try:
        try:
            return _properties(file, show_all=False)
        except _NoPictureError:
            return _properties(file, show_all=True)
    except (av.FFmpegError, ValueError, IndexError) as error:  # PyAV raises builtins too.
        raise BadVideoError(f"damaged: {getattr(error, 'strerror', error)}") from error


def _properties(file: InputFile, show_all: bool) -> Properties:
    """`show_all` asks for the pictures that a decoder holds back until it meets a keyframe."""
    with opened(file) as container:
        stream = tracks.choose(container, lambda: opened(file))
        name, codec = container.format.name.split(",")[0], stream.codec_context
        if containers.is_encrypted(file, name, stream.id, stream.metadata):
            raise BadVideoError("encrypted (DRM), so only an unprotected copy can be stored")
        if codec is None:
            raise BadVideoError("its video codec is unknown or encrypted")
        check_size(Size(codec.height, codec.width))
        codec.thread_count = 1
        codec.flags2 |= Flags2.show_all * show_all
        truncated = ends_early(file, name)

        packets = Packets(container, stream)
        frame = next(pictures := packets.frames(), None)
        if frame is None:
            cause = "truncated" if truncated else "damaged or truncated"
            detail = f" (ffmpeg: {packets.error})" if packets.error else ""
            raise _NoPictureError(f"{cause}: no picture can be decoded{detail}")
        check_size(Size(frame.height, frame.width))
        colour = _colour(
            frame, codec, packets.keyframe_head
        )  # Before another frame changes the decoder's tags.
        # H.264 gives its orientation with each keyframe or, from ffmpeg, with the frame after.
        matrix = _matrix(frame)
        second = next(pictures, frame) if codec.name == "h264" else frame
        start = Start.NO_KEYFRAME if show_all else _start(frame, codec.name, packets)
        origin = _origin(name, start, chain([frame, second], pictures), packets)
        transposed, flip_x, flip_y = _orientation(matrix or _matrix(second))
        if codec.name == "h264" and (frame.color_range == FULL or packets.parameters_in_band):
            packets.finish()  # Its range may change.
        if name == "mov" and containers.has_unsized_media(file):
            packets.finish()  # Only its index says where it should end.
            truncated |= packets.count < stream.frames
        rate = float(stream.guessed_rate or stream.average_rate or 25)
        frames, seconds = _length(file, name, stream, packets, rate)
        aspect = stream.sample_aspect_ratio or Fraction(1)  # PyAV 19 has its own rational type.
        others = {s.codec_context.name for s in container.streams if s.codec_context}
        return Properties(
            container=name,
            codec=codec.name,
            stream=container.streams.video.index(stream),
            width=frame.width,
            height=frame.height,
            pixel_aspect=Fraction(aspect.numerator, aspect.denominator),
            transposed=transposed,
            flip_x=flip_x,
            flip_y=flip_y,
            interlaced=bool(frame.interlaced_frame or second.interlaced_frame),
            colour=replace(colour, ranges=(*colour.ranges, *packets.ranges)),
            rate=rate,
            frames=frames,
            seconds=seconds,
            start=start,
            origin=(origin or 0) * float(stream.time_base or 0),
            has_sound=bool(container.streams.audio),
            truncated=truncated,
            other_codecs=frozenset(others - {codec.name}),
        )


def _length(
    file: InputFile, container: str, stream: av.VideoStream, packets: Packets, rate: float
) -> tuple[int, float]:
    """Frames and seconds. Headers often lie about them, so only a whole MP4's index is believed."""
    indexed = (
        container == "mov" and packets.first_keyframe == 0 and not containers.is_fragmented(file)
    )
    if indexed and stream.duration:
        seconds = stream.duration * float(stream.time_base or 0)
        # The count includes the frames that an edit list hides, and the duration does not.
        shown = min(stream.frames, round(seconds * float(stream.average_rate or rate)))
        return max(shown, 1), seconds
    packets.finish()
    if not packets.span or container in ("mpeg", "mpegts"):  # Their clocks may jump.
        return packets.count, packets.count / rate
    return packets.count, packets.span + 1 / rate


def _start(frame: av.VideoFrame, codec: str, packets: Packets) -> Start:
    if packets.first_keyframe is None:  # Older codecs give pictures before any keyframe.
        packets.finish()
    if packets.first_keyframe is None and codec == "hevc" and not frame.key_frame:
        return Start.NO_KEYFRAME  # PyAV 15 shows such frames unasked, where ffmpeg may not.
    if packets.first_keyframe in (0, None):
        return Start.KEYFRAME
    return Start.REFRESH if codec == "h264" and not frame.key_frame else Start.LATE_KEYFRAME


def _origin(
    container: str, start: Start, pictures: Iterator[av.VideoFrame], packets: Packets
) -> int | None:
    """The timestamp of the first frame that is stored."""
    first = next((f for f in pictures if f.key_frame or start is not Start.LATE_KEYFRAME), None)
    # An AVI has no times but its packets' places. With B-frames, ffmpeg makes up late ones.
    shown = first.pts if first else packets.keyframe_pts
    return packets.keyframe_dts if container == "avi" or shown is None else shown


def _colour(frame: av.VideoFrame, decoder: av.VideoCodecContext, packet: bytes) -> Colour:
    # PyAV 15 gives these two only through the decoder, and ProRes's does not take them from a
    # frame's header.
    primaries, transfer = decoder.color_primaries, decoder.color_trc
    if decoder.name == "prores" and packet[4:8] == b"icpf":
        primaries, transfer = packet[22:24]
    grey = tracks.is_grey(frame.format)
    has_matrix = not (grey or frame.format.is_rgb or frame.format.has_palette)
    return Colour(
        matrix=frame.colorspace if has_matrix else None,
        primaries=primaries,
        transfer=transfer,
        grey=grey,
        ranges=((0, frame.color_range),),
    )


def _matrix(frame: av.VideoFrame) -> bytes | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return None if matrix is None else bytes(matrix)


def _orientation(matrix: bytes | None) -> tuple[bool, bool, bool]:
    """Whether to transpose, then to mirror left-right and top-bottom: the nearest of the eight."""
    if matrix is None:
        return False, False, False
    # A stored pixel (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
