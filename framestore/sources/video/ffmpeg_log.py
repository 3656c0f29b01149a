"""Reading ffmpeg's log, since its exit status is 0 for most damage."""

import re

_LINE = re.compile(r"((?:\[[^\]]* @ [0-9a-fx]+\] )*)\[(warning|error|fatal|panic)\] (.*)")
_TRUNCATED = re.compile(r"ended prematurely|partial file|unexpected end|truncating packet", re.I)
_CORRUPT = re.compile(r"corrupt decoded frame", re.I)
_SHORT_PACKET = "corrupt input packet"
# Errors about side data, or from sloppy encoders, after which every picture is whole.
_HARMLESS = re.compile(
    r"APP fields|overread \d|\bSEI\b|mmco: unref|chapter track|timescale not set|"
    r"wrong sample count|Duplicated|Invalid UE golomb|number of reference frames|Overread VUI|"
    r"low_delay flag|vop not coded|\bRPU\b|ID3|UDTA|Unsupported encoding type|"
    r"Missing key frame while searching|Cannot find an index entry",
    re.I,
)
_LONGEST = 200


class FfmpegLog:
    """Sorts a log as it arrives, and keeps only the first complaint of each kind."""

    def __init__(self, container: str, other_codecs: frozenset[str]) -> None:
        # A decoder's name may extend its codec's, as mp3float does.
        self._ignored = (*other_codecs, "swscaler", "NULL")
        # In MPEG-TS the same words mean a jump in a counter, which joined recordings have.
        self._marks_short_packets = container != "mpegts"
        self._partial = b""
        self.truncated = False
        self.damage: str | None = None
        self.last = ""

    def feed(self, data: bytes) -> None:
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[:4096]
        for line in lines:
            self._read(line.decode(errors="replace").strip())

    def _read(self, line: str) -> None:
        found = _LINE.match(line)
        if not found:
            self.last = self.last or line[:_LONGEST]
            return
        speakers, level, message = found.groups()
        if speakers[1:].startswith(self._ignored) or _HARMLESS.search(message):
            return
        if level != "warning":
            self.last = message[:_LONGEST]
        if _TRUNCATED.search(message) or (self._marks_short_packets and _SHORT_PACKET in message):
            self.truncated = True
        elif level != "warning" or _CORRUPT.search(message):
            self.damage = self.damage or (_CORRUPT.search(message) or [message])[0][:_LONGEST]
