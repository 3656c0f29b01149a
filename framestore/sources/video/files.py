"""What can be told of a source file from its bytes alone."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from framestore.digest import digest
from framestore.extensions import extension
from framestore.sources.source import BadVideoError

# ffmpeg's names for real containers. Playlists are left out, since they open other files.
_CONTAINERS = (
    "asf,avi,dhav,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,"
    "nut,ogg,rm,yuv4mpegpipe"
)
_JPEG = b"\xff\xd8\xff"
_PICTURES = (b"\x89PNG", _JPEG, b"GIF8", b"BM")
# Packets of 188 bytes, the first of which begins a table, as a segment's does.
_TS_START = re.compile(rb"G[\x40\x60][\x00\x11].{185}(?:G.{187}){2}G", re.S)
_LONGEST_DISGUISE = 1 << 20
_END = 1 << 16


@contextmanager
def reading(path: str) -> Iterator[tuple[BinaryIO, int]]:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BadVideoError("not a regular file, but a pipe, a socket or a device")
        if not status.st_size:
            raise BadVideoError("empty file")
        with open(path, "rb") as file:
            yield file, status.st_size
    except OSError as error:
        what = "cannot follow the link" if os.path.islink(path) else "cannot read the file"
        raise BadVideoError(f"{what}: {error.strerror}") from error


def fingerprint(path: str) -> str:
    """The size and a hash of the two ends. Copying or touching a file does not change it."""
    with reading(path) as (file, size):
        start = file.read(_END)
        file.seek(max(size - _END, len(start)))
        return f"{size}-{digest(start + file.read(_END))}"


def head(path: str, length: int = _END) -> bytes:
    with reading(path) as (file, _):
        return file.read(length)


def open_options(path: str) -> dict[str, str]:
    """ffmpeg's. It takes whatever starts as a picture for one, so it is told when that is wrong."""
    options = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS}
    start = head(path, 12)
    # Streaming sites disguise their segments as pictures, to have them served by image hosts.
    picture = start.startswith(_PICTURES) or start[8:] == b"WEBP"
    if picture and (stream := _TS_START.search(head(path, _LONGEST_DISGUISE))):
        return options | {"format": "mpegts", "skip_initial_bytes": str(stream.start())}
    # A recording of a network camera has HTTP's boundaries between its pictures.
    if start.lstrip().startswith((_JPEG, b"--")) and extension(path) in (".mjpeg", ".mjpg"):
        return options | {"format": "mjpeg"}
    return options


def is_mp4(path: str) -> bool:
    return head(path, 8)[4:] in (b"ftyp", b"mdat", b"moov", b"wide")


def is_fragmented(path: str) -> bool:
    with reading(path) as (file, size):
        return b"moof" in boxes(file, size)


def boxes(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The kinds of an MP4's outermost boxes, up to one that is cut short."""
    offset = 0
    while len(header := file.read(16)) >= 8:
        yield header[4:8]
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8 or (offset := offset + length) > size:
            return
        file.seek(offset)
