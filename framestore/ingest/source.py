"""What can be told of a source file from its bytes alone."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from framestore.format import disk

# ffmpeg's names for real containers. Playlists are left out, since they open other files.
CONTAINERS = (
    "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,"
    "yuv4mpegpipe"
)
OPEN_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
_END = 1 << 16


class BadVideoError(Exception):
    """One video cannot be stored. The message is the cause, and the build goes on."""


@contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, int]]:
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
    with _opened(path) as (file, size):
        head = file.read(_END)
        file.seek(max(size - _END, len(head)))
        return f"{size}-{disk.digest(head + file.read(_END))}"


def is_mp4(path: str) -> bool:
    with _opened(path) as (file, _):
        return file.read(8)[4:] in (b"ftyp", b"mdat", b"moov", b"wide")


def ends_early(path: str, container: str) -> bool:
    """Whether the file is shorter than its own framing says, where ffmpeg would not tell."""
    check = {"mpegts": _cut_ts, "asf": _cut_asf, "avi": _cut_avi, "mov": _cut_fragment}
    with _opened(path) as (file, size):
        return container in check and check[container](file, size)


def _cut_ts(file: BinaryIO, size: int) -> bool:
    """Packets start with 0x47 and have 188 bytes, or 192 or 204 with extras."""
    file.seek(max(size - 408, 0))
    tail = file.read()
    last_and_step = (188, 188), (188, 192), (204, 204)
    return not any(set(tail[-last::-step]) == {0x47} for last, step in last_and_step)


def _cut_asf(file: BinaryIO, size: int) -> bool:
    head = file.read(_END)
    at = head.find(bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365"))  # The file's properties.
    live = at < 0 or head[at + 88] & 1
    return not live and int.from_bytes(head[at + 40 : at + 48], "little") > size


def _cut_avi(file: BinaryIO, size: int) -> bool:
    offset = 0
    while (head := file.read(8))[:4] == b"RIFF":
        length = int.from_bytes(head[4:], "little")
        if length == 0xFFFFFFFF:  # Written to a pipe, so unknown.
            break
        if (offset := offset + 8 + length) > size:
            return True
        offset = file.seek(offset + length % 2)
    return False


def _cut_fragment(file: BinaryIO, size: int) -> bool:
    """A fragmented MP4 has no index of the whole, so a cut may show only in its last box."""
    offset, kind = 0, b""
    while len(head := file.read(16)) >= 8:
        length, kind = int.from_bytes(head[:4]), head[4:8]
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8 or (offset := offset + length) > size:
            break
        file.seek(offset)
    return kind == b"moof"
