"""What can be told of a source file from its bytes alone."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from framestore.digest import digest
from framestore.sources.source import BadVideoError

# ffmpeg's names for real containers. Playlists are left out, since they open other files.
CONTAINERS = (
    "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,"
    "yuv4mpegpipe"
)
OPEN_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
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
        head = file.read(_END)
        file.seek(max(size - _END, len(head)))
        return f"{size}-{digest(head + file.read(_END))}"


def is_mp4(path: str) -> bool:
    with reading(path) as (file, _):
        return file.read(8)[4:] in (b"ftyp", b"mdat", b"moov", b"wide")
