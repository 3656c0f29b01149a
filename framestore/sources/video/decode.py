"""Running ffmpeg on one video, with a watchdog for stalls."""

import fcntl
import os
import re
import selectors
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress

import numpy as np

from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError, BuildError, OptionError
from framestore.format.manifest import Settings
from framestore.sources.file import InputFile
from framestore.sources.video import ffmpeg_binary
from framestore.sources.video.command import command
from framestore.sources.video.ffmpeg_log import FfmpegLog
from framestore.sources.video.properties import Properties, Start

_POLL = 0.1
_STAMP = re.compile(rb"frame:\d+ +pts:(\S+)")
# ffmpeg exits with 255 on a signal that it handles, and a wrapper script with 128 + the signal.
_KILL_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_KILLED = {255, *(-s for s in _KILL_SIGNALS), *(128 + s for s in _KILL_SIGNALS)}


def stall_seconds() -> float:
    value = os.environ.get("FRAMESTORE_STALL_SECONDS") or "60"
    if not re.fullmatch(r"\d+(\.\d+)?", value) or not float(value):
        raise OptionError(f"$FRAMESTORE_STALL_SECONDS must be a number above 0; got {value!r}.")
    return float(value)


class Decoder:
    """`frames()` yields one video's frames. `warning` then says what was wrong with it, if any."""

    def __init__(
        self,
        key: str,
        file: InputFile,
        properties: Properties,
        settings: Settings,
        threads: int,
        heartbeat: Callable[[], None],
    ) -> None:
        """`heartbeat` is called many times a second, and stops the decoding if it raises."""
        self._key, self._file, self._properties, self._settings = key, file, properties, settings
        self._threads, self._heartbeat = threads, heartbeat
        self._log = FfmpegLog(properties.container, properties.codec, properties.other_codecs)
        self._stamps: deque[float | None] = deque()
        self._partial_stamp = b""
        self._ended_on_a_frame = False
        self.warning: str | None = None

    def frames(self) -> Generator[tuple[Pixels, float | None], None, None]:
        """Pixels, and ffmpeg's timestamp in seconds. Close the iterator to stop ffmpeg."""
        with ExitStack() as stack:
            process, pipes = self._start(stack)
            count = 0
            for frame in self._read_pipes(*pipes):
                count += 1
                yield frame
            self._check_result(process.wait(), count)

    def _start(self, stack: ExitStack) -> tuple[subprocess.Popen[bytes], tuple[int, ...]]:
        with ExitStack() as theirs:
            ours, (pixels, stamps, log) = zip(*(_pipe(stack, theirs) for _ in range(3)))
            # Fewer and larger reads, where the system allows it.
            with suppress(AttributeError, OSError):
                fcntl.fcntl(pixels, fcntl.F_SETPIPE_SZ, 1 << 20)
            process = subprocess.Popen(
                command(
                    ffmpeg_binary.find(),
                    self._file,
                    self._properties,
                    self._settings,
                    self._threads,
                    stamps,
                ),
                stdin=subprocess.DEVNULL,
                stdout=pixels,
                stderr=log,
                pass_fds=[stamps],
                env={**os.environ, "AV_LOG_FORCE_NOCOLOR": "1"},
                start_new_session=True,  # So that a wrapper script dies with its children.
            )
        stack.callback(_stop, process)
        return process, ours

    def _read_pipes(
        self, pixels: int, stamps: int, log: int
    ) -> Iterator[tuple[Pixels, float | None]]:
        """Read all three pipes as they fill: ffmpeg would block on any one that is left."""
        height, width = self._properties.geometry(self._settings).stored
        ready: deque[Pixels] = deque()
        frame, filled = np.empty(height * width * 3, np.uint8), 0
        idle, limit = 0.0, stall_seconds()
        lead_in = self._properties.start in (Start.LATE_KEYFRAME, Start.REFRESH)
        with selectors.PollSelector() as selector:
            for fd in (pixels, stamps, log):
                selector.register(fd, selectors.EVENT_READ)
            while selector.get_map():
                self._heartbeat()
                began = time.monotonic()
                events = selector.select(_POLL)
                idle += min(time.monotonic() - began, _POLL)  # Time spent suspended is no stall.
                if idle > limit:
                    raise BadVideoError(
                        f"ffmpeg stalled: no frame for {limit:g} s, so it was stopped"
                    )
                for event, _ in events:
                    if event.fd == pixels:
                        got = os.readv(pixels, [frame[filled:].data])
                        if (filled := filled + got) == len(frame):
                            ready.append(frame.reshape(height, width, 3))
                            frame, filled, idle = np.empty_like(frame), 0, 0.0
                    else:
                        got = len(data := os.read(event.fd, 1 << 16))
                        (self._log.feed if event.fd == log else self._read_stamps)(data)
                    if not got:
                        selector.unregister(event.fd)
                if lead_in and self._stamps:
                    # Until the first keyframe, the decoder's complaints are to be expected.
                    with suppress(BlockingIOError):
                        self._log.feed(os.read(log, 1 << 16))
                    self._log.damage, lead_in = None, False
                while ready and self._stamps:
                    yield ready.popleft(), self._stamps.popleft()
        self._ended_on_a_frame = not (filled or ready or self._stamps)

    def _read_stamps(self, data: bytes) -> None:
        lines, _, self._partial_stamp = (self._partial_stamp + data).rpartition(b"\n")
        self._stamps += (None if s == b"NOPTS" else int(s) / 1e6 for s in _STAMP.findall(lines))

    def _check_result(self, status: int, count: int) -> None:
        log = self._log
        if status in _KILLED:
            raise BuildError(
                f"ffmpeg was killed while it decoded {self._key!r}. Run the same command again to "
                "go on; if memory ran out, with fewer --workers."
            )
        if status < 0 or 128 < status <= 128 + signal.SIGTERM:
            raise BadVideoError(f"ffmpeg crashed ({signal.strsignal(abs(status) % 128)})")
        if self._properties.truncated or log.truncated:
            self.warning = "truncated: the file ends early"
        elif self._properties.start is Start.NO_KEYFRAME:
            self.warning = "no keyframe: pictures are incomplete until the stream has redrawn them"
        elif log.damage:
            self.warning = f"damaged picture data (ffmpeg: {log.damage})"
        else:
            self.warning = self._properties.colour.warning
        if not count and not status:
            raise BadVideoError(self.warning or "no picture can be decoded")
        # 69 says only that most frames were damaged. Other failures may be temporary, so the
        # video is not stored in part.
        if not count or status not in (0, 69) or not self._ended_on_a_frame or log.unreadable:
            raise BadVideoError(
                f"ffmpeg could not decode it: {log.cause or f'exit status {status}'}"
            )


def _pipe(ours: ExitStack, theirs: ExitStack) -> tuple[int, int]:
    read, write = os.pipe()
    ours.callback(os.close, read)
    theirs.callback(os.close, write)
    os.set_blocking(read, False)
    return read, write


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
