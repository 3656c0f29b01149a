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
# What ffmpeg says of any failure, once the part that failed has said why.
_GENERIC_FAILURE = re.compile(
    r"Error (while|reinitializing|opening|marking|submitting|processing|initializing)|"
    r"Task finished|Terminating thread|Nothing was written|Could not open encoder|Decod.* error|"
    r"Failed to (inject|configure)|Conversion failed|Cannot determine format"
)
_MAX_LENGTH = 200


class FfmpegLog:
    """Classifies log lines as they arrive, and keeps only the first error of each kind."""

    def __init__(self, container: str, codec: str, other_codecs: frozenset[str]) -> None:
        # A decoder's name may extend its codec's, as mp3float does.
        self._ignored = (*other_codecs, "NULL")
        self._codec = codec
        # In MPEG-TS the same words mean a jump in a counter, which joined recordings have.
        self._marks_short_packets = container != "mpegts"
        self._partial = b""
        self.truncated = False
        self.damage: str | None = None
        self.unreadable = False
        self._errors: dict[int, str] = {}

    @property
    def cause(self) -> str | None:
        """Why ffmpeg gave up, if it did."""
        return self._errors[min(self._errors)] if self._errors else None

    def feed(self, data: bytes) -> None:
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[:4096]
        for line in lines:
            self._read(line.decode(errors="replace").strip())

    def _read(self, line: str) -> None:
        found = _LINE.match(line)
        if not found:
            if line:
                self._errors.setdefault(3, line[:_MAX_LENGTH])
            return
        components, level, message = found.groups()
        if components[1:].startswith(self._ignored) or _HARMLESS.search(message):
            return
        if level != "warning":
            # A decoder's errors count for less, since ffmpeg goes on after them.
            rank = (
                2
                if _GENERIC_FAILURE.match(message)
                else int(components[1:].startswith(self._codec))
            )
            self._errors.setdefault(rank, message[:_MAX_LENGTH])
            self.unreadable |= "Input/output" in message
        if components.startswith("[swscaler"):
            return
        if _TRUNCATED.search(message) or (self._marks_short_packets and _SHORT_PACKET in message):
            self.truncated = True
        elif level != "warning" or _CORRUPT.search(message):
            self.damage = self.damage or (_CORRUPT.search(message) or [message])[0][:_MAX_LENGTH]
