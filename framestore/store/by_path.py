"""Which stored video, and which of its cameras, a file's path means."""

import os
import re
from contextlib import suppress
from difflib import SequenceMatcher

import pyarrow.compute as pc

from framestore.common import text
from framestore.errors import UnknownNameError
from framestore.format import layout
from framestore.format.index import Index
from framestore.format.snapshot import Snapshot
from framestore.labels.keys import split_cameras, stem, tails

_MOST_COMPARED = 200  # Keys, in the search for the nearest.
_FILE_SIZE = re.compile(r"([0-9]+)-")  # The fingerprint of a single file begins so.


class FailedVideoError(UnknownNameError, RuntimeError):
    """Scripts skip a bad file by the RuntimeError that their decoder raises."""


def find(snapshot: Snapshot, path: str, camera: str | None) -> tuple[int, str | None]:
    """The video's id, and the camera that the path names; or else `camera`, if one is given."""
    index, tidy = snapshot.index, os.path.normpath(path)
    for tail in tails(tidy):
        if (video := _id(snapshot, tail)) is not None:
            first = next(iter(index.cameras[index.shard[video]]))
            if tail != tidy and not camera and first != layout.FRAMES:
                raise UnknownNameError(
                    f"{path!r} names none of the cameras that the store has of {tail!r}: "
                    f"{text.some(map(repr, index.cameras[index.shard[video]]))}. Give one's path, "
                    "or choose one by store.select(camera=)."
                )
            _check_size(path, index, video)
            return video, camera
        named, key = split_cameras(tail, index.camera_names, is_file=True)
        if len(named) == 1 and (video := _id(snapshot, key)) is not None:
            return video, named.pop()
    video = _by_name(snapshot, path)
    _check_size(path, index, video)
    return video, camera


def _id(snapshot: Snapshot, key: str) -> int | None:
    with suppress(UnknownNameError):
        return snapshot.index.id_of(key)
    if reason := snapshot.failures.get(text.normal(text.as_key(key))):
        raise FailedVideoError(
            f"{key!r} failed when the store was built: {text.printable(reason)}. Mend the file, "
            "and build again."
        )
    return None


def _by_name(snapshot: Snapshot, path: str) -> int:
    """A bare file name means the only video that has it, stored or failed."""
    index, name = snapshot.index, text.normal(text.as_key(os.path.normpath(path)))
    keys = {str(index.keys[n].as_py()) for n in index.ids_by_name.get(name, ())}
    if "/" not in name:
        keys |= {key for key in snapshot.failures if key.endswith(f"/{name}")}
    if len(keys) > 1:
        raise UnknownNameError(
            f"{path!r} could be {text.some(map(repr, sorted(keys)), 3)}. Give the path with its "
            "folders."
        )
    if not keys or (video := _id(snapshot, keys.pop())) is None:
        raise UnknownNameError(
            f"No stored video has a key that {path!r} ends in. The nearest is "
            f"{_nearest(name, index)!r}. Mend the path, or add the video to the store."
        )
    return video


def _check_size(path: str, index: Index, video: int) -> None:
    if not os.path.isfile(path):
        return
    size, stored = os.path.getsize(path), _FILE_SIZE.match(index.fingerprints[video].as_py())
    if stored and size != int(stored[1]):
        raise UnknownNameError(
            f"{path!r} is not the file that was stored as {index.keys[video].as_py()!r}: it has "
            f"{size:,} bytes, and that had {int(stored[1]):,}. Pass a store that has this file."
        )


def _nearest(path: str, index: Index) -> str:
    """Of the keys that share most pieces with the path, the one that is most like its ending."""
    parts, keys = path.split("/"), index.keys
    name = stem(parts[-1])
    for piece in (name, name[: len(name) // 2], name[len(name) // 2 :], *parts[-2:-4:-1]):
        sharing = keys.filter(pc.match_substring(keys, piece))
        keys = sharing if len(sharing) else keys

    def likeness(key: str) -> float:
        return SequenceMatcher(None, key, "/".join(parts[-1 - key.count("/") :])).ratio()

    return str(max(keys[:_MOST_COMPARED].to_pylist(), key=likeness))
