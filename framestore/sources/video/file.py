"""A video file as a source: PyAV looks at it, and ffmpeg decodes it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from framestore.checks import Pixels
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.sources.source import Heartbeat, Outline, Reading
from framestore.sources.timeline import Timeline
from framestore.sources.video import ffmpeg_binary, files
from framestore.sources.video.decode import Decoder, stall_seconds
from framestore.sources.video.properties import Properties

# What needs PyAV is imported late: it is slow, and a build with nothing new never needs it.


@dataclass(frozen=True, slots=True)
class VideoFile:
    key: str
    path: str

    @staticmethod
    def require_tools() -> None:
        stall_seconds()
        ffmpeg_binary.find()

    def fingerprint(self) -> str:
        return files.fingerprint(self.path)

    def probe(self, settings: Settings) -> "VideoFootage":
        from framestore.sources.video.probe import probe

        found = probe(self.path)
        outline = Outline(
            found.geometry(settings),
            found.stored_frames(settings),
            settings.fps or found.rate,
            found.frames * found.height * found.width,
            sound_bytes=found.sound_bytes(settings),
        )
        return VideoFootage(self, found, settings, outline)


@dataclass(frozen=True, slots=True)
class VideoFootage:
    file: VideoFile
    properties: Properties
    settings: Settings
    outline: Outline

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[Reading]:
        from framestore.sources.video.sound import Sound

        file, properties, settings = self.file, self.properties, self.settings
        decoder = Decoder(file.key, file.path, properties, settings, threads, heartbeat)
        timeline = Timeline(properties.rate, settings.fps)
        sound = Sound(file.path, properties, settings, heartbeat)

        def columns() -> Row:
            return {**timeline.timing(), "warning": decoder.warning or sound.warning}

        with (
            closing(decoder.frames()) as decoded,
            closing(sound.blocks(lambda: timeline.timing()["duration"])) as audio,
        ):
            yield Reading(timeline.frames(decoded), columns, audio=audio)

    def sample(self, fraction: float, count: int) -> list[Pixels]:
        from framestore.sources.video.sample import sample

        return sample(self.file.path, self.properties, self.outline.geometry, fraction, count)
