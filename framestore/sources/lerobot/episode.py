"""An episode as a source: its cameras and its rows, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from framestore.common.names import digest
from framestore.errors import BadVideoError
from framestore.format.contents import TEXT, Column
from framestore.format.manifest import Settings
from framestore.sources.arrays import Array, WithArrays
from framestore.sources.cameras import ProbedCameras
from framestore.sources.file import FileVersion, InputFile
from framestore.sources.lerobot import rows
from framestore.sources.lerobot.cameras import Camera
from framestore.sources.lerobot.catalog import ListedEpisode
from framestore.sources.lerobot.info import TASK, Feature
from framestore.sources.source import ProbedVideo, Source, Tools, error_prefix
from framestore.sources.video.file import require_ffmpeg


@dataclass(frozen=True, slots=True)
class Episode(Source):
    root: str
    listed: ListedEpisode
    fps: float
    cameras: Sequence[Feature]
    arrays: Mapping[str, Feature]  # By our names.
    tasks: Mapping[int, str]

    def tools(self) -> Tools | None:
        return require_ffmpeg if self.listed.videos else None

    def fingerprint(self) -> str:
        """A digest of its rows, a colon, and a digest of its cameras' files.

        It reads all its rows, so that an edit to another episode's in the same file is no change.
        That also finds the faults that LeRobot would meet in the middle of training.
        """
        parts: list[object] = [self.fps]
        for name in *self.arrays, TASK:
            values = self._array(name)
            content = values.tolist() if values.dtype.hasobject else values.tobytes()
            parts += [name, values.dtype.name, values.shape, digest(content)]
        files: list[object] = []
        for camera in self.cameras:
            path, start = self.listed.videos.get(camera.key, (self.listed.data_path, None))
            with error_prefix(f"file {path!r}"):
                version = InputFile(f"{self.root}/{path}").version()
                files += [camera.name, _file_fingerprint(version), start]
        return f"{digest(parts)}:{digest(files)}"

    def probe(self, settings: Settings) -> ProbedVideo:
        cameras, warning = {}, self._timestamp_warning()
        for feature in self.cameras:
            camera = Camera(self.root, self.listed, feature, self.fps, settings, warning)
            cameras[feature.name] = camera.probe()
            settings = replace(settings, fps=None)  # The first camera gives the clock.
        columns = {name: array.column for name, array in self.arrays.items()}
        return WithArrays(ProbedCameras(cameras), columns | {TASK: Column(TEXT)}, self._array)

    def _timestamp_warning(self) -> str | None:
        """LeRobot shows the frame at a row's timestamp, and we pair them in their order."""
        stamps = self._array("timestamp")
        is_on_time = np.abs(stamps * self.fps - np.arange(len(stamps))) <= 0.5
        if is_on_time.all():
            return None
        row = int(is_on_time.argmin())
        return f"row {row:,} has the timestamp {stamps[row]:.3f}, which is not its frame's"

    def _array(self, name: str) -> Array:
        if name == TASK:
            try:
                return np.array([self.tasks[n] for n in self._array("task_index").tolist()], object)
            except KeyError as error:
                raise BadVideoError(f"its task_index {error} is not among meta/'s tasks") from None
        listed, array = self.listed, self.arrays[name]
        with error_prefix(f"file {listed.data_path!r}"):
            keys = [each.key for each in self.arrays.values()]
            table = rows.read(f"{self.root}/{listed.data_path}", listed.number, keys)
            if len(table) != listed.length:
                raise BadVideoError(
                    f"it has {len(table):,} rows of this episode, whose length is {listed.length:,}"
                )
            return rows.values(table[array.key], array)


@lru_cache(64)
def _file_fingerprint(version: FileVersion) -> str:
    return version.file.fingerprint()
