"""meta/, with which a store is a LeRobot data set too. It is written after a commit."""

import json
from collections.abc import Mapping, Sequence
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
    passed_on: Sequence[str] = ()  # The set's other files.

    def encode(self) -> bytes:
        saved = self._asdict()
        if not self.passed_on:  # Version 3 has none.
            del saved["passed_on"]
        return json.dumps(saved, indent=1).encode()


def videos_digest(index: pa.Table) -> str:
    """It stays the same when videos are relabelled, removed or repaired."""
    columns: list[Any] = [index[name].to_pylist() for name in ("key", "fingerprint", "checksum")]
    return digest(columns)


def stamp(root: Path, index: pa.Table) -> Stamp | None:
    """None unless there is a meta/ that describes these videos."""
    found = _read_stamp(root)
    return found if found and found.videos == videos_digest(index) else None


def _read_stamp(root: Path) -> Stamp | None:
    with suppress(OSError, ValueError, TypeError):
        return Stamp(**json.loads((root / layout.META_STAMP).read_bytes()))
    return None


def _passed_on(root: Path) -> list[str]:
    names = found.passed_on if (found := _read_stamp(root)) else ()
    return [name for name in names if name.startswith("meta/") and ".." not in name.split("/")]


def write(root: Path, files: Mapping[str, bytes], scratch: Path) -> None:
    """The stamp goes last, so that it never vouches for files of an earlier state."""
    _unlink(root, [name for name in _passed_on(root) if name not in files])
    for name in sorted(files, key=lambda name: name == layout.META_STAMP):
        path = root / name
        if not path.exists() or path.read_bytes() != files[name]:
            path.parent.mkdir(parents=True, exist_ok=True)
            disk.publish(path, files[name], scratch)


def delete(root: Path) -> None:
    """By our names, so that a file which someone put beside them survives."""
    names = layout.META_INFO, layout.META_STATS, layout.META_TASKS, layout.META_EPISODES
    _unlink(root, [*names, *_passed_on(root), layout.META_STAMP])


def _unlink(root: Path, names: Sequence[str]) -> None:
    for name in names:
        (root / name).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (root / folder).rmdir()
