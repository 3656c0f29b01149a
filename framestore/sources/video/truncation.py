"""Whether a file is shorter than its own framing says, where ffmpeg would not tell."""

from typing import BinaryIO

from framestore.sources.file import InputFile
from framestore.sources.video import containers


def ends_early(file: InputFile, container: str) -> bool:
    with file.reading() as (opened, size):
        return container in _CHECKS and _CHECKS[container](opened, size)


def _is_cut_ts(file: BinaryIO, size: int) -> bool:
    """Packets start with 0x47 and have 188 bytes, or 192 or 204 with extras."""
    file.seek(max(size - 408, 0))
    tail = file.read()
    last_and_step = (188, 188), (188, 192), (204, 204)
    return not any(set(tail[-last::-step]) == {0x47} for last, step in last_and_step)


def _is_cut_asf(file: BinaryIO, size: int) -> bool:
    head = file.read(1 << 16)
    at = head.find(bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365"))  # The file's properties.
    live = at < 0 or head[at + 88] & 1
    return not live and int.from_bytes(head[at + 40 : at + 48], "little") > size


def _is_cut_avi(file: BinaryIO, size: int) -> bool:
    offset = 0
    while (head := file.read(8))[:4] == b"RIFF":
        length = int.from_bytes(head[4:], "little")
        if length == 0xFFFFFFFF:  # Written to a pipe, so unknown.
            break
        if (offset := offset + 8 + length) > size:
            return True
        offset = file.seek(offset + length % 2)
    return False


def _is_cut_mp4(file: BinaryIO, size: int) -> bool:
    """The media data runs past the end, or a fragment's header has none after it."""
    boxes = list(containers.mp4_boxes(file, 0, size))
    if not boxes:
        return False
    return boxes[-1].kind == b"moof" or (boxes[-1].kind == b"mdat" and boxes[-1].end > size)


def _is_cut_flv(file: BinaryIO, size: int) -> bool:
    """Each tag is followed by its length, which its own header of 11 bytes also gives."""
    file.seek(size - 4)
    length = int.from_bytes(file.read(4))
    file.seek(max(size - 4 - length, 0))
    # Some recorders leave the header out of that length, or write zero.
    head = file.read(4)
    file.seek(max(size - 15 - length, 0))
    return length > 0 and not (
        int.from_bytes(head[1:]) + 11 == length or int.from_bytes(file.read(4)[1:]) == length
    )


def _is_cut_ogg(file: BinaryIO, size: int) -> bool:
    """The last page is marked as the end of its stream, and lists the lengths of its parts."""
    file.seek(max(size - (1 << 16), 0))
    page = b"OggS" + file.read().rpartition(b"OggS")[2]
    if len(page) < 27 or not page[5] & 4:
        return True
    return len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


def _is_cut_ivf(file: BinaryIO, size: int) -> bool:
    offset = file.seek(32)
    while offset < size:
        offset = file.seek(offset + 12 + int.from_bytes(file.read(4), "little"))
    return offset > size


_CHECKS = {
    "asf": _is_cut_asf,
    "avi": _is_cut_avi,
    "flv": _is_cut_flv,
    "ivf": _is_cut_ivf,
    "mov": _is_cut_mp4,
    "mpegts": _is_cut_ts,
    "ogg": _is_cut_ogg,
}
