"""Telling an encrypted file from a damaged one, which is how it looks to a decoder."""

from uuid import UUID

import av

from framestore.sources.file import InputFile
from framestore.sources.source import BadVideoError

# The objects that Windows Media DRM and PlayReady add to an ASF header.
_ASF_DRM = (
    "2211b3fb-bd23-11d2-b4b7-00a0c955fc6e",
    "298ae614-2622-4c17-b935-dae07ee9289c",
    "9a04f079-9840-4286-ab92-e65be0885f95",
)


def refusal() -> BadVideoError:
    return BadVideoError("encrypted (DRM), so only an unprotected copy can be stored")


def check(file: InputFile, container: str, stream: av.VideoStream) -> None:
    """MP4 is not here, since it marks each packet and may begin with some that are clear."""
    if (
        "enc_key_id" in stream.metadata  # Matroska's and WebM's.
        or (container == "asf" and _is_protected(file.head()))
        or (container == "mpegts" and _is_scrambled(file.head(), stream.id))
    ):
        raise refusal()


def _is_protected(asf: bytes) -> bool:
    header = asf[: int.from_bytes(asf[16:24], "little")]
    return any(UUID(name).bytes_le in header for name in _ASF_DRM)


def _is_scrambled(ts: bytes, pid: int) -> bool:
    """A packet's header has 0x47, the stream's PID in 13 bits, then a bit that says so."""
    for start, step in (0, 188), (4, 192), (0, 204):
        if set(ts[start::step]) == {0x47}:
            headers = (int.from_bytes(ts[at : at + 4]) for at in range(start, len(ts), step))
            marks = [header >> 7 & 1 for header in headers if header >> 8 & 0x1FFF == pid]
            return 2 * sum(marks) > len(marks)
    return False
