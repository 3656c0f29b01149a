"""What can be told of a source file from its bytes alone."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from framestore.common.names import extension
from framestore.sources.file import InputFile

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


def url(file: InputFile) -> str:
    """For ffmpeg, whose subfile protocol reads a stretch of a file as if it were all of it."""
    stretch = f"subfile,,start,{file.start},end,{file.start + file.size},,:" if file.member else ""
    return f"{stretch}file:{file.path}"


def open_options(file: InputFile) -> dict[str, str]:
    """ffmpeg's. It takes whatever starts as a picture for one, so it is told when that is wrong."""
    protocols = "file,subfile" if file.member else "file"
    options = {"protocol_whitelist": protocols, "format_whitelist": _CONTAINERS}
    start = file.head(12)
    # Streaming sites disguise their segments as pictures, to have them served by image hosts.
    picture = start.startswith(_PICTURES) or start[8:] == b"WEBP"
    if picture and (stream := _TS_START.search(file.head(_LONGEST_DISGUISE))):
        return options | {"format": "mpegts", "skip_initial_bytes": str(stream.start())}
    # A recording of a network camera has HTTP's boundaries between its pictures.
    if start.lstrip().startswith((_JPEG, b"--")) and extension(file.name) in (".mjpeg", ".mjpg"):
        return options | {"format": "mjpeg"}
    return options


def is_mp4(file: InputFile) -> bool:
    return file.head(8)[4:] in (b"ftyp", b"mdat", b"moov", b"wide")


def is_fragmented(file: InputFile) -> bool:
    with file.reading() as (opened, size):
        return b"moof" in boxes(opened, size)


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
