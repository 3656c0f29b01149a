"""H.264 that is made to be sampled: most frames are ones that no other refers to.

A chunk is one Annex B stream: a keyframe, then runs of B-frames between reference frames. A frame
costs itself and the reference frames before it, and the other B-frames are never decoded.

    shown    I B B B P B B B P        to get frame 6, decode 0, 4, 8 and 6
    stored   0 4 1 2 3 8 5 6 7
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from framestore.common.shapes import Box, Pixels, Size
from framestore.format.codecs.codec import Codec, Option
from framestore.storage.storage import Bytes

if TYPE_CHECKING:  # PyAV and OpenCV are slow to import, and stores of other codecs need neither.
    import av

_START = b"\0\0\1"
_SLICE, _KEY_SLICE, _SEI = 1, 5, 6  # Types of unit. x264 fills an SEI with its own options.
_threads = threading.local()


class _Packet(NamedTuple):
    number: int  # Of its frame, as shown.
    is_reference: bool
    data: memoryview


class H264(Codec):
    name = "h264"
    group = 25  # A keyframe, and three runs that each end on a reference frame.
    options: ClassVar[Mapping[str, Option]] = {
        "crf": Option(20, 0, 51),
        "group": Option(group, 1, 250),
    }
    checked = True
    typical_ratio = 60
    # Reading counts on one slice a frame and no pyramid. No other setting is smaller and faster.
    x264: ClassVar[Mapping[str, object]] = {
        "keyint": "infinite",
        "scenecut": 0,
        "bframes": 7,
        "b-adapt": 0,
        "b-pyramid": "none",
        "ref": 1,
        "cabac": 0,  # It and deblocking would double the time to decode.
        "no-deblock": 1,
        "8x8dct": 0,
        "partitions": "i4x4,p8x8",
        "subme": 4,
        "me": "dia",
        "rc-lookahead": group,
        "chroma-qp-offset": -2,  # An error in colour spoils all three of R, G and B.
        "weightp": 0,
        "weightb": 0,
        "psy": 0,  # It and adaptive quantisation please an eye, at the cost of error.
        "aq-mode": 0,
        # With AVX-512, x264 otherwise reads memory that it never wrote, and no two builds agree.
        "cpu-independent": 1,
        "colormatrix": "smpte170m",
    }

    def __init__(self, settings: Mapping[str, int]) -> None:
        super().__init__(settings)
        # A keyframe takes about as much as five other frames. At the usual group, this is 60.
        self.typical_ratio = 70 * self.group // (self.group + 4)

    def count(self, chunk: Bytes) -> int:
        return len(_packets(chunk))

    def encode(self, frames: Sequence[Pixels]) -> bytes:
        import av

        from framestore.format.codecs import yuv

        encoder = av.CodecContext.create("libx264", "w")
        encoder.height, encoder.width = yuv.even(Size(*frames[0].shape[:2]))
        encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
        # x264 spends more bits on a frame that lasts longer, so all videos claim one rate.
        encoder.time_base, encoder.framerate = Fraction(1, 30), Fraction(30)
        encoder.options = {
            "crf": str(self.settings["crf"]),
            "preset": "veryfast",
            "x264-params": ":".join(f"{name}={value}" for name, value in self.x264.items()),
        }
        packets = []
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(yuv.from_rgb(pixels), "yuv420p")
            frame.pts = number
            packets += encoder.encode(frame)
        units = b"".join(map(bytes, packets + encoder.encode(None))).split(_START)
        return _START.join(unit for unit in units if not unit or unit[0] & 31 != _SEI)

    def decode(self, chunk: Bytes, picks: Sequence[int]) -> Iterable[tuple[int, "av.VideoFrame"]]:
        """The frames stay YUV, which is half the size.

        All are decoded before any is converted: in turns, the two evict each other from the cache.
        """
        wanted = set(picks)
        frames = _decoded(_needed(_packets(chunk), wanted))
        found = {frame.pts: frame for frame in frames if frame.pts in wanted}
        if len(found) < len(wanted):
            raise ValueError("a frame cannot be decoded")
        return found.items()

    def to_rgb(
        self, frame: "av.VideoFrame", size: Size, box: Box, out: Pixels | None = None
    ) -> Pixels:
        from framestore.format.codecs import yuv

        if out is None:
            out = np.empty((box.height, box.width, 3), np.uint8)
        yuv.to_rgb(frame, size, box, out)
        return out


def _starts(chunk: Bytes) -> list[int]:
    """Where each start code is. `bytes.split` takes three times as long, with the GIL held."""
    [found] = (chunk[2:-1] == 1).nonzero()
    starts: list[int] = found[(chunk[found] | chunk[1:][found]) == 0].tolist()
    return starts


def _packets(chunk: Bytes) -> list[_Packet]:
    """B-frames are stored in order, after the reference frame that is shown after them."""
    stretches: list[list[memoryview]] = []  # Each is a reference frame and those B-frames.
    data, starts, begin = chunk.data, _starts(chunk), 0
    for start, end in pairwise([*starts, len(data)]):
        header = data[start + len(_START)]
        if header & 31 not in (_SLICE, _KEY_SLICE):  # It goes with the next frame.
            continue
        if header >> 5 or not stretches:
            stretches.append([])
        stretches[-1].append(data[begin:end])
        begin = end
    packets: list[_Packet] = []
    for reference, *others in stretches:
        first = len(packets)
        packets.append(_Packet(first + len(others), True, reference))
        packets += (_Packet(number, False, data) for number, data in enumerate(others, first))
    return packets


def _needed(packets: list[_Packet], wanted: set[int]) -> list[_Packet]:
    if max(wanted) >= len(packets):
        raise ValueError("a chunk has too few frames")
    while packets[-1].number not in wanted:
        packets.pop()
    return [packet for packet in packets if packet.is_reference or packet.number in wanted]


def _decoded(packets: list[_Packet]) -> Iterator["av.VideoFrame"]:
    """Each thread keeps a decoder. It is put back only when drained, so no error can spoil it."""
    import av

    decoder = vars(_threads).pop("decoder", None)
    if decoder is None:
        decoder = av.CodecContext.create("h264", "r")
        decoder.thread_count = 1
    try:
        for number, _, data in packets:
            packet = av.Packet(len(data))  # Unlike our bytes, it has the padding that FFmpeg needs.
            packet.update(data)  # type: ignore[arg-type]  # It takes any buffer.
            packet.pts = number
            yield from decoder.decode(packet)
        yield from decoder.decode(None)
    except av.FFmpegError as error:
        raise ValueError(f"a frame cannot be decoded ({error.strerror})") from error
    decoder.flush_buffers()
    _threads.decoder = decoder
