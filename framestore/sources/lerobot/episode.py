"""An episode as a source: its cameras and its rows, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from framestore.common.names import digest
from framestore.errors import BadVideoError
from framestore.format.contents import TEXT, Column
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.sources.arrays import Array, WithArrays
from framestore.sources.cameras import in_order
from framestore.sources.file import FileVersion, InputFile
from framestore.sources.in_step import ProbedCameras
from framestore.sources.lerobot import rows
from framestore.sources.lerobot.cameras import Camera, ProbedImages, ProbedSpan
from framestore.sources.lerobot.catalog import ListedEpisode
from framestore.sources.lerobot.info import TASK, Feature
from framestore.sources.source import Heartbeat, ProbedVideo, Source, Tools, error_prefix
from framestore.sources.video.file import require_ffmpeg


@dataclass(slots=True)
class Episode(Source):
    root: str
    listed: ListedEpisode
    fps: float
    cameras: Sequence[Feature]
    arrays: Mapping[str, Feature]  # By our names.
    tasks: Mapping[int, str]
    camera_order: Sequence[str] = ()  # The store's.
    probed_hash: str | None = None  # Probing reads its files, so it takes their hash too.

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

    def files(self) -> list[InputFile]:
        paths = self.listed.data_path, *(place.path for place in self.listed.videos.values())
        return [InputFile(f"{self.root}/{path}") for path in paths]

    def content_hash(self, heartbeat: Heartbeat) -> str | None:
        """Of its own frames, in files that other episodes may share."""
        if self.probed_hash is None:
            self.probe(Settings("native"))
        return self.probed_hash

    def matches(
        self, row: Row, fingerprint: str, modified: str | None, heartbeat: Heartbeat
    ) -> bool:
        if row["fingerprint"] == fingerprint or row.get("content_hash") is None:
            return Source.matches(self, row, fingerprint, modified, heartbeat)
        has_its_rows = row["fingerprint"].partition(":")[0] == fingerprint.partition(":")[0]
        return bool(has_its_rows and self.content_hash(heartbeat) == row["content_hash"])

    def probe(self, settings: Settings) -> ProbedVideo:
        cameras: dict[str, ProbedSpan | ProbedImages] = {}
        timestamps = self._array("timestamp").astype(np.float64)
        others = replace(settings, fps=None)  # The first camera gives the clock.
        features = {feature.name: feature for feature in self.cameras}
        for feature in map(features.__getitem__, in_order(features, self.camera_order)):
            own = others if cameras else settings
            camera = Camera(self.root, self.listed, feature, self.fps, own, len(timestamps))
            cameras[feature.name] = camera.probe(timestamps)
        self.probed_hash = digest({name: camera.content_hash for name, camera in cameras.items()})
        columns = {name: array.column for name, array in self.arrays.items()}
        in_step = ProbedCameras(cameras, [0.0] * len(cameras), settings.fps)
        return WithArrays(in_step, columns | {TASK: Column(TEXT)}, self._array)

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
            if len(table) not in listed.lengths:
                raise BadVideoError(
                    f"it has {len(table):,} rows of this episode, and meta/ {listed.lengths[0]:,}"
                )
            return rows.values(table[array.key], array)


@lru_cache(64)
def _file_fingerprint(version: FileVersion) -> str:
    return version.file.fingerprint()
