"""A video file as a source: PyAV probes it, and ffmpeg decodes it."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from framestore.common.names import IMAGES, extension
from framestore.common.shapes import Pixels
from framestore.format.index import Row
from framestore.format.layout import FRAMES
from framestore.format.manifest import Settings
from framestore.sources.file import InputFile
from framestore.sources.images.folder import ImageFolder
from framestore.sources.source import Heartbeat, ProbedVideo, Source, Tools, VideoInfo, VideoStreams
from framestore.sources.timeline import DEFAULT_RATE, Timeline
from framestore.sources.video import ffmpeg_binary
from framestore.sources.video.containers import open_options
from framestore.sources.video.decode import Decoder, stall_seconds
from framestore.sources.video.properties import Properties

# What needs PyAV is imported late: it is slow, and a build with nothing new never needs it.


def require_ffmpeg() -> None:
    stall_seconds()
    ffmpeg_binary.find()


@dataclass(frozen=True, slots=True)
class VideoFile(Source):
    """On a disk, or in a tar. An image is a video of one frame."""

    key: str
    file: InputFile

    def tools(self) -> Tools:
        return require_ffmpeg

    def files(self) -> list[InputFile]:
        return [self.file]

    def fingerprint(self) -> str:
        return self.file.fingerprint()

    def probe(self, settings: Settings) -> ProbedVideo:
        from framestore.sources.video.probe import probe

        # A stream may be disguised as a picture.
        if extension(self.file.name) in IMAGES and "format" not in open_options(self.file):
            folder, name = os.path.split(self.file.path)
            return ImageFolder(folder, name, settings.fps or DEFAULT_RATE).probe(settings)
        properties = probe(self.file)
        info = VideoInfo(
            {FRAMES: properties.geometry(settings)},
            properties.stored_frames(settings),
            settings.fps or properties.rate,
            properties.frames * properties.height * properties.width,
            sound_bytes=properties.sound_bytes(settings),
            source_fps=properties.rate,
            origin=properties.origin,
        )
        return ProbedFile(self, properties, settings, info)


@dataclass(frozen=True, slots=True)
class ProbedFile:
    video: VideoFile
    properties: Properties
    settings: Settings
    info: VideoInfo

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        from framestore.sources.video.sound import Sound

        file, properties, settings = self.video.file, self.properties, self.settings
        decoder = Decoder(self.video.key, file, properties, settings, threads, heartbeat)
        timeline = Timeline(properties.rate, settings.fps)
        sound = Sound(file, properties, settings, heartbeat)

        def columns() -> Row:
            return {**timeline.timing(), "warning": decoder.warning or sound.warning}

        with (
            closing(decoder.frames()) as decoded,
            closing(sound.blocks(lambda: timeline.timing()["duration"])) as audio,
        ):
            yield VideoStreams(timeline.frames(decoded), columns, timeline.length, audio=audio)

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        from framestore.sources.video.sample import sample

        return [sample(self.video.file, self.properties, self.info.geometry, fraction, count)]
