"""A video file's sound, laid out by its timestamps against the stored picture.

PyAV decodes it, in a pass of its own. So no fault in it can cost a frame, and each piece comes
with the container's own timestamp, which the ffmpeg program would have shifted.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition
from numpy.typing import NDArray

from framestore.format.manifest import Settings
from framestore.sources.file import InputFile
from framestore.sources.source import Heartbeat
from framestore.sources.video.clock import Clock
from framestore.sources.video.probe import opened
from framestore.sources.video.properties import Properties

Samples = NDArray[np.int16]  # (samples, channels)
_SLIP = 0.0005  # Seconds by which the sound may stray from its timestamps.
_WITNESSES = 8  # Pieces that must agree on a slip, since timestamps are rounded, and jitter.
_BLOCK = 1 << 14
_LONGEST_SILENCE = 6 * 3600


class Sound:
    """`blocks()` yields one video's sound. `warning` then says what was wrong with it, if any."""

    def __init__(
        self, file: InputFile, properties: Properties, settings: Settings, heartbeat: Heartbeat
    ) -> None:
        self._file, self._properties, self._heartbeat = file, properties, heartbeat
        self._rate, self._channels = settings.audio or 0, settings.audio_channels or 0
        self.warning: str | None = None

    def blocks(self, duration: Callable[[], float]) -> Generator[Samples, None, None]:
        """From the first frame's time to the picture's end, or nothing if none can be decoded."""
        if not (self._rate and self._properties.has_sound):
            return
        total, done, heard = round(duration() * self._rate), 0, False
        for start, samples in chain(self._placed(), [(total, None)]):
            heard |= samples is not None
            if not heard or done == total:
                return
            if min(start, total) - done > _LONGEST_SILENCE * self._rate:
                self.warning = "damaged timestamps: its sound is kept up to a silence of over 6 h"
                return
            while (missing := min(start, total, done + _BLOCK) - done) > 0:
                self._heartbeat()
                yield np.zeros((missing, self._channels), np.int16)
                done += missing
            if samples is not None and done < total:
                yield (kept := samples[done - start : total - start])
                done += len(kept)

    def _placed(self) -> Iterator[tuple[int, Samples]]:
        """Pieces, each after the number of its first sample. They may overlap or leave gaps."""
        with opened(self._file) as container:
            if (stream := _track(container)) is None:
                self.warning = "no sound is stored: its codec is unknown or encrypted"
                return
            clock = Clock(self._file, self._properties)
            stretches = _stretches(self._decoded(container, stream), clock, stream)
            for (start, *_), frames in groupby(stretches, itemgetter(0)):
                place = round(start * self._rate)
                for samples in self._converted(frame for _, frame in frames):
                    yield place, samples
                    place += len(samples)

    def _decoded(self, container: InputContainer, stream: av.AudioStream) -> Iterator[Any]:
        stream.codec_context.thread_count = 1
        packets, frames, error = 0, 0, None
        for packets, packet in enumerate(chain(self._packets(container, stream), [None])):
            self._heartbeat()
            try:
                for frame in stream.codec_context.decode(packet):
                    frames += 1
                    if packet is not None and _has_made_up_time(packet, frame):
                        frame.pts = None
                    yield frame
            except av.FFmpegError as raised:
                error = raised
                if packets:  # A recording may well begin in the middle of a packet.
                    self._damaged(error)
        if packets and not frames:
            self._damaged(error or "none can be decoded")

    def _packets(self, container: InputContainer, stream: av.AudioStream) -> Iterator[Any]:
        try:
            with suppress(IndexError):  # PyAV raises it when a stream turns up midway.
                yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError as error:
            self._damaged(error)

    def _converted(self, frames: Iterator[Any]) -> Iterator[Samples]:
        """For frames of one format that follow each other."""
        try:
            graph = self._converter(first := next(frames))
            for frame in chain([first], frames, [None]):
                graph.push(frame)
                with suppress(av.BlockingIOError, av.EOFError):
                    while True:
                        packed = np.asarray(graph.pull().to_ndarray(), np.int16)
                        yield packed.reshape(-1, self._channels)
        except (av.FFmpegError, ValueError) as error:
            self._damaged(error)

    def _converter(self, frame: Any) -> Graph:
        graph = Graph()
        # Only the garbage collector frees a graph. In a forked worker, it would wait for ever for
        # the threads of one that had any.
        graph.threads = 1
        wanted = f"sample_fmts=s16:sample_rates={self._rate}:channel_layouts={self._channels}c"
        graph.link_nodes(
            graph.add_abuffer(
                sample_rate=frame.sample_rate, format=frame.format, layout=frame.layout
            ),
            graph.add("aformat", wanted),
            graph.add("abuffersink"),
        ).configure()
        graph.set_audio_frame_size(_BLOCK)
        return graph

    def _damaged(self, error: Exception | str) -> None:
        cause = getattr(error, "strerror", error)
        self.warning = self.warning or f"damaged sound, silent where it is lost (ffmpeg: {cause})"


def _track(container: InputContainer) -> av.AudioStream | None:
    """Of those that can be decoded, the first default one, or else the first."""
    known = [stream for stream in container.streams.audio if stream.codec_context]
    known = [stream for stream in known if stream.codec_context.sample_rate] or known
    return min(known, key=lambda s: not s.disposition & Disposition.default, default=None)


def _has_made_up_time(packet: Any, frame: Any) -> bool:
    """MPEG-TS stamps one packet of several. ffmpeg spaces the rest by the track's first rate."""
    seconds = frame.samples / frame.sample_rate
    return packet.pos is None and abs((packet.duration or 0) * packet.time_base - seconds) > _SLIP


def _stretches(
    frames: Iterator[Any], clock: Clock, stream: av.AudioStream
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each frame, after the start in seconds and the format of the unbroken stretch it is in."""
    unit = float(stream.time_base or 0)
    slip = unit if unit > 0.001 else _SLIP

    def with_lag() -> Iterator[tuple[Any, float, float]]:
        """With the seconds of sound before it, and how much later than that it is due."""
        played, lag = 0.0, 0.0
        for frame in frames:
            if frame.pts is not None:
                lag = clock.seconds(frame.pts * unit) - played
            yield frame, played, lag
            played += frame.samples / frame.sample_rate

    pieces, stretch = with_lag(), (0.0, None)
    ahead = deque(islice(pieces, _WITNESSES))
    kept = ahead[0][2] if ahead else 0.0
    while ahead:
        lags = [lag for _, _, lag in ahead]
        frame, played, _ = ahead.popleft()
        ahead += islice(pieces, 1)
        nearest = min(max(kept, min(lags)), max(lags))
        slipped = abs(nearest - kept) > slip
        kept = nearest if slipped else kept
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if slipped or form != stretch[1]:
            stretch = played + kept, form  # type: ignore[assignment]
        yield stretch, frame


def resampled(
    blocks: Iterable[Samples], rate: int, new_rate: int, channels: int
) -> Iterator[Samples]:
    """Stored sound at another rate, or mixed to another number of channels."""

    def frame(block: Samples) -> av.AudioFrame:
        packed = np.array(block, np.int16).reshape(1, -1)
        made = av.AudioFrame.from_ndarray(packed, "s16", f"{block.shape[1]}c")
        made.sample_rate = rate
        return made

    resampler = av.AudioResampler("s16", f"{channels}c", new_rate)
    for given in chain(map(frame, blocks), [None]):
        for converted in resampler.resample(given):
            yield np.asarray(converted.to_ndarray(), np.int16).reshape(-1, channels)
