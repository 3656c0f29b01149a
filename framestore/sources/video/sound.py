"""A video file's sound, laid out by its timestamps against the stored picture.

PyAV decodes it, in a pass of its own. So no fault in it can cost a frame, and each piece comes
with the container's own timestamp, which the ffmpeg program would have shifted.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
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
from framestore.sources.video.probe import opened
from framestore.sources.video.properties import Properties
from framestore.sources.video.sync import MAX_DRIFT, Clock, with_runs

Samples = NDArray[np.int16]  # (samples, channels)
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
        total, done, any_decoded = round(duration() * self._rate), 0, False
        for start, samples in chain(self._pieces(), [(total, None)]):
            any_decoded |= samples is not None
            if not any_decoded or done == total:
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

    def _pieces(self) -> Iterator[tuple[int, Samples]]:
        """Each piece's first sample number, and its samples. Pieces may overlap or leave gaps."""
        with opened(self._file) as container:
            if (stream := _track(container)) is None:
                self.warning = "no sound is stored: its codec is unknown or encrypted"
                return
            clock = Clock(self._file, self._properties)
            timed = with_runs(self._decoded(container, stream), clock, float(stream.time_base or 0))
            for run, frames in groupby(timed, itemgetter(0)):
                place = round(run.start * self._rate)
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
                    self._warn_of_damage(error)
        if packets and not frames:
            self._warn_of_damage(error or "none can be decoded")

    def _packets(self, container: InputContainer, stream: av.AudioStream) -> Iterator[Any]:
        try:
            with suppress(IndexError):  # PyAV raises it when a stream turns up midway.
                yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError as error:
            self._warn_of_damage(error)

    def _converted(self, frames: Iterator[Any]) -> Iterator[Samples]:
        try:
            yield from _convert(frames, self._rate, self._channels)
        except (av.FFmpegError, ValueError) as error:
            self._warn_of_damage(error)

    def _warn_of_damage(self, error: Exception | str) -> None:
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
    return (
        packet.pos is None and abs((packet.duration or 0) * packet.time_base - seconds) > MAX_DRIFT
    )


def resampled(
    blocks: Iterable[Samples], rate: int, new_rate: int, channels: int
) -> Iterator[Samples]:
    """Stored sound at another rate, or mixed to another number of channels."""

    def frame(block: Samples) -> av.AudioFrame:
        packed = np.array(block, np.int16).reshape(1, -1)
        made = av.AudioFrame.from_ndarray(packed, "s16", f"{block.shape[1]}c")
        made.sample_rate = rate
        return made

    return _convert(map(frame, blocks), new_rate, channels)


def _convert(frames: Iterator[Any], rate: int, channels: int) -> Iterator[Samples]:
    """Resample and mix audio frames of one format that follow each other."""
    first = next(frames, None)
    if first is None:
        return
    graph = _filter_graph(first, rate, channels)
    for frame in chain([first], frames, [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield np.asarray(graph.pull().to_ndarray(), np.int16).reshape(-1, channels)


def _filter_graph(frame: Any, rate: int, channels: int) -> Graph:
    graph = Graph()
    # In PyAV 18 only the garbage collector frees a graph, and in a forked worker it would wait for
    # ever for the graph's threads. Before 17 there is no setting, but a graph is freed at once.
    with suppress(AttributeError):
        graph.threads = 1
    layout = frame.layout
    nodes = [graph.add_abuffer(sample_rate=frame.sample_rate, format=frame.format, layout=layout)]
    if layout.nb_channels == channels:
        # Rename the channels, or ffmpeg would mix one layout into another, as quad into 4.0.
        unchanged = "|".join(map(str, range(channels)))
        nodes.append(graph.add("channelmap", f"map={unchanged}:channel_layout={channels}c"))
    elif layout.name.startswith("ambisonic"):
        # ffmpeg cannot mix these. The first channel is the sound from all directions.
        nodes.append(graph.add("channelmap", "map=0:channel_layout=mono"))
    elif layout.name == f"{layout.nb_channels} channels" and layout.nb_channels > 8:
        # Nothing says where these belong, and ffmpeg has a guess only for the usual numbers.
        mean = "+".join(f"c{number}" for number in range(layout.nb_channels))
        nodes.append(graph.add("pan", f"mono|c0<{mean}"))
    wanted = f"sample_fmts=s16:sample_rates={rate}:channel_layouts={channels}c"
    graph.link_nodes(*nodes, graph.add("aformat", wanted), graph.add("abuffersink")).configure()
    graph.set_audio_frame_size(_BLOCK)
    return graph
