"""meta/, with which a store is a LeRobot data set too. It is written after a commit."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from framestore.common.names import digest
from framestore.format import disk, layout

VIDEO_ID = "framestore/video_id"  # A column of meta/episodes. It is -1 where there is no video.


class Stamp(NamedTuple):
    """What the reader needs beside LeRobot's own files."""

    videos: str  # The `videos_digest` of the index that they describe.
    names: dict[str, str]  # Of each feature's camera or array, by LeRobot's name.
    failed: list[int]  # The episodes that the set lists, and that could not be stored.

    def encode(self) -> bytes:
        return json.dumps(self._asdict(), indent=1).encode()


def videos_digest(index: pa.Table) -> str:
    """It stays the same when videos are relabelled, removed or repaired."""
    columns: list[Any] = [index[name].to_pylist() for name in ("key", "fingerprint", "checksum")]
    return digest(columns)


def stamp(root: Path, index: pa.Table) -> Stamp | None:
    """None unless there is a meta/ that describes these videos."""
    with suppress(OSError, ValueError, TypeError):
        found = Stamp(**json.loads((root / layout.META_STAMP).read_bytes()))
        if found.videos == videos_digest(index):
            return found
    return None


def write(root: Path, files: Mapping[str, bytes], scratch: Path) -> None:
    """The stamp goes last, so that it never vouches for files of an earlier state."""
    for name in sorted(files, key=lambda name: name == layout.META_STAMP):
        path = root / name
        if not path.exists() or path.read_bytes() != files[name]:
            path.parent.mkdir(parents=True, exist_ok=True)
            disk.publish(path, files[name], scratch)


def delete(root: Path) -> None:
    """By our names, so that a file which someone put beside them survives."""
    names = layout.META_INFO, layout.META_STATS, layout.META_TASKS, layout.META_EPISODES
    for name in *names, layout.META_STAMP:
        (root / name).unlink(missing_ok=True)
    with suppress(OSError):
        for folder in Path(layout.META_EPISODES).parents[:-1]:
            (root / folder).rmdir()
