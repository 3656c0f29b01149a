"""What a video file's own bytes say: how ffmpeg must open it, and whether it is encrypted."""

import re
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple
from uuid import UUID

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
# The objects that Windows Media DRM and PlayReady add to an ASF header.
_ASF_DRM = (
    "2211b3fb-bd23-11d2-b4b7-00a0c955fc6e",
    "298ae614-2622-4c17-b935-dae07ee9289c",
    "9a04f079-9840-4286-ab92-e65be0885f95",
)


def url(file: InputFile) -> str:
    """The file's URL for ffmpeg, whose subfile protocol reads a tar's member in place."""
    subfile = f"subfile,,start,{file.start},end,{file.start + file.size},,:" if file.member else ""
    return f"{subfile}file:{file.path}"


def open_options(file: InputFile) -> dict[str, str]:
    """ffmpeg's input options. They name the format where ffmpeg would take it for an image."""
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
        return any(box.kind == b"moof" for box in mp4_boxes(opened, 0, size))


def has_unsized_media(file: InputFile) -> bool:
    """Whether an MP4's media data has the length 0, which means "to the end of the file"."""
    with file.reading() as (opened, size):
        *_, last = mp4_boxes(opened, 0, size)
        opened.seek(last.start - 8)
        return opened.read(8) == b"\0\0\0\0mdat"


class Mp4Box(NamedTuple):
    kind: bytes
    start: int  # Of its contents.
    end: int  # As its header claims, so perhaps past the end of the file.


def mp4_boxes(file: BinaryIO, start: int, end: int) -> Iterator[Mp4Box]:
    """The boxes that follow each other from `start`."""
    while start + 8 <= end:
        file.seek(start)
        header = file.read(16)
        length, header_length = int.from_bytes(header[:4]), 8
        if length == 1:
            length, header_length = int.from_bytes(header[8:]), 16
        elif length == 0:  # It runs to the end.
            length = end - start
        if length < header_length:
            return
        yield Mp4Box(header[4:8], start + header_length, start + length)
        start += length


def _find_boxes(file: BinaryIO, parent: Mp4Box, path: bytes) -> list[Mp4Box]:
    """The boxes at a path such as b"moov/trak" below `parent`."""
    found = [parent]
    for kind in path.split(b"/"):
        children = (child for box in found for child in mp4_boxes(file, box.start, box.end))
        found = [child for child in children if child.kind == kind]
    return found


def is_encrypted(file: InputFile, container: str, stream_id: int, tags: Mapping[str, str]) -> bool:
    """Whether this video stream has DRM. To a decoder it would only look damaged."""
    if container == "mov":
        return _is_encrypted_mp4(file, stream_id)
    if container == "asf":
        return _is_encrypted_asf(file.head())
    if container == "mpegts":
        return _is_scrambled_ts(file.head(), stream_id)
    return "enc_key_id" in tags  # Matroska's and WebM's.


def _is_encrypted_mp4(file: InputFile, track_id: int) -> bool:
    """The track's sample description is then an `encv` box, even if it begins in the clear."""
    with file.reading() as (opened, size):
        for track in _find_boxes(opened, Mp4Box(b"", 0, size), b"moov/trak"):
            ids = [_track_id(opened, header) for header in _find_boxes(opened, track, b"tkhd")]
            for table in _find_boxes(opened, track, b"mdia/minf/stbl/stsd"):
                descriptions = mp4_boxes(opened, table.start + 8, table.end)  # After its count.
                if track_id in ids and any(box.kind == b"encv" for box in descriptions):
                    return True
    return False


def _track_id(file: BinaryIO, track_header: Mp4Box) -> int:
    file.seek(track_header.start)
    data = file.read(24)
    has_long_times = data[:1] == b"\1"
    return int.from_bytes(data[20:24] if has_long_times else data[12:16])


def _is_encrypted_asf(asf: bytes) -> bool:
    header = asf[: int.from_bytes(asf[16:24], "little")]
    return any(UUID(name).bytes_le in header for name in _ASF_DRM)


def _is_scrambled_ts(ts: bytes, pid: int) -> bool:
    """A packet's header has 0x47, the stream's PID in 13 bits, then a bit that says so."""
    for start, step in (0, 188), (4, 192), (0, 204):
        if set(ts[start::step]) == {0x47}:
            headers = (int.from_bytes(ts[at : at + 4]) for at in range(start, len(ts), step))
            marks = [header >> 7 & 1 for header in headers if header >> 8 & 0x1FFF == pid]
            return 2 * sum(marks) > len(marks)
    return False
