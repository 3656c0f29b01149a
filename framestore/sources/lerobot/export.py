"""The meta/ of version 3.0 that describes a store of a set's episodes."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from framestore.common import text
from framestore.common.shapes import Ints, Size
from framestore.format import derived, layout
from framestore.sources.found import LeRobotMetaError
from framestore.sources.lerobot import rows, stats
from framestore.sources.lerobot.catalog import Catalog
from framestore.sources.lerobot.info import Feature, is_channels_last
from framestore.store import reader
from framestore.store.framestore import FrameStore
from framestore.store.reader import Rows
from framestore.store.selection import Selection

# LeRobot reads the tasks with pandas, and looks for their text in its index.
_TASK_IS_THE_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {"name": "task_index", "pandas_type": "int64", "numpy_type": "int64", "metadata": None},
        {"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
    ],
}
_PLACES = ("data/", "videos/", "meta/")  # Columns of meta/episodes that name the set's files.
_MADE = re.compile(
    r"meta/(episodes/.*|(info|stats|framestore)\.json|tasks\.(jsonl|parquet)"
    r"|episodes(_stats)?\.jsonl)"
)
_OF_THE_FILES = {"data_path", "video_path", "total_videos", "total_chunks"}  # In info.json.


def files(catalog: Catalog, root: Path, prefix: str) -> dict[str, bytes]:
    rows.forget_files()  # The build has read the last of them.
    snapshot = FrameStore(root).selection.snapshot
    index, manifest = snapshot.index, snapshot.manifest
    # The removed ones too, since they may come back; but not those that a copy left behind.
    videos = Selection.of(snapshot, np.flatnonzero(index.frames))
    if manifest.settings.fps not in (None, catalog.info.fps):
        raise LeRobotMetaError(
            "--fps would change the rate at which a policy acts. Build a store without it."
        )
    numbers = {prefix + episode.key: episode.number for episode in catalog.episodes}
    ids = _video_ids(catalog, videos, numbers)
    failed = (numbers.get(problem["key"]) for problem in manifest.failures)
    others = _other_files(catalog.root)
    stamp = derived.Stamp(
        derived.videos_digest(index.table),
        {feature.key: feature.name for feature in catalog.features},
        [number for number in failed if number is not None and ids[number] < 0],
        list(others),
    )
    figures = stats.completed(catalog.stats, catalog.features, videos)
    return others | {
        layout.META_INFO: _json(_info(catalog, videos, len(ids))),
        layout.META_STATS: _json(figures),
        layout.META_TASKS: _parquet(_tasks(catalog.tasks)),
        layout.META_EPISODES: _parquet(_episodes(catalog, videos, ids)),
        layout.META_STAMP: stamp.encode(),
    }


def _other_files(root: Path) -> dict[str, bytes]:
    """Those of the set's meta/ that we do not make ourselves, such as annotations."""
    paths = (path for path in sorted((root / "meta").rglob("[!.]*")) if path.is_file())
    names = (str(path.relative_to(root)) for path in paths)
    return {name: (root / name).read_bytes() for name in names if not _MADE.fullmatch(name)}


def _video_ids(catalog: Catalog, videos: Selection, numbers: Mapping[str, int]) -> Ints:
    """Of each episode up to the highest, or -1. Every stored video must be one of them."""
    index = videos.snapshot.index
    keys = index.keys.take(videos.ids).to_pylist()
    strangers = [key for key in keys if key not in numbers]
    arrays = {f.name for f in catalog.features if not f.is_camera}
    cameras = {f.name for f in catalog.features if f.is_camera}
    for at, held in videos.arrays().items():
        own_cameras = index.cameras[index.shard[videos.ids[at]]]
        if not (held.keys() >= arrays and own_cameras.keys() >= cameras):
            strangers.append(keys[at])
    if strangers:
        raise LeRobotMetaError(
            f"it holds videos that are not this set's episodes, such as {strangers[0]!r}. Build "
            "the set into a store of its own."
        )
    ids = np.full(max(numbers.values()) + 1, -1)
    ids[[numbers[key] for key in keys]] = videos.ids
    return ids


def _info(catalog: Catalog, videos: Selection, episodes: int) -> dict[str, Any]:
    source = catalog.info.document
    stored = {feature.key: feature for feature in catalog.features}
    features = {
        key: _camera(described, stored[key], videos) if stored[key].is_camera else described
        for key, described in source["features"].items()
        if key in stored
    }
    splits = {
        name: f"{min(span.start, episodes)}:{min(span.stop, episodes)}"
        for name, span in catalog.splits.items()
    }
    return {name: value for name, value in source.items() if name not in _OF_THE_FILES} | {
        "codebase_version": "v3.0",
        "storage_format": "framestore",
        "robot_type": source.get("robot_type"),
        "fps": source["fps"],
        "total_episodes": episodes,
        "total_frames": int(videos.frames.sum()),
        "total_tasks": len(catalog.tasks),
        "splits": splits,
        "features": features,
    }


def _camera(described: dict[str, Any], camera: Feature, videos: Selection) -> dict[str, Any]:
    """With the size that is stored, from which policies size their inputs."""
    sizes: Sequence[Size] = list(videos.sizes(camera.name))
    if len(sizes) > 1:
        raise LeRobotMetaError(
            f"{camera.key!r} has frames of {text.some(map(str, sizes))}. Build a store with one "
            "--size WIDTHxHEIGHT."
        )
    [(height, width)] = sizes
    own = {name: value for name, value in described.items() if name not in ("info", "video_info")}
    if is_channels_last(described):
        own |= {"shape": [height, width, 3], "names": described["names"]}
    else:
        own |= {"shape": [3, height, width], "names": ["channels", "height", "width"]}
    if camera.dtype == "video":
        own["info"] = {"video.height": height, "video.width": width, "video.channels": 3}
    return own


def _tasks(tasks: Mapping[int, str]) -> pa.Table:
    numbers = sorted(tasks)
    columns = {"task_index": numbers, "task": [tasks[number] for number in numbers]}
    return pa.table(columns, metadata={"pandas": json.dumps(_TASK_IS_THE_INDEX)})


def _episodes(catalog: Catalog, videos: Selection, ids: Ints) -> pa.Table:
    """A row for every number, since LeRobot finds an episode by its position."""
    is_stored, stored = ids >= 0, ids[ids >= 0]
    lengths, own_starts = np.zeros((2, len(ids)), np.int64)
    lengths[is_stored] = videos.snapshot.index.frames[stored]
    first_rows = Rows(f"{layout.ARRAYS}/index", stored, np.zeros_like(stored))
    own_starts[is_stored] = reader.read(videos.snapshot, first_rows)
    # An episode starts at its own `index`, unless a merge has left that inside an earlier one.
    packed = np.cumsum(lengths) - lengths
    starts = packed + np.maximum.accumulate((own_starts - packed).clip(0))

    listed = np.full(len(ids), -1)
    listed[catalog.table["episode_index"].to_numpy()] = np.arange(len(catalog.table))
    theirs = catalog.table.take(pa.array(listed, mask=listed < 0))
    columns = {name: theirs[name] for name in theirs.column_names if not name.startswith(_PLACES)}
    tasks = columns["tasks"].to_pylist() if "tasks" in columns else [None] * len(ids)
    own = {
        "episode_index": np.arange(len(ids)),
        "tasks": [each or [] for each in tasks],
        "length": lengths,
        "dataset_from_index": starts,
        "dataset_to_index": starts + lengths,
        derived.VIDEO_ID: ids,
    }
    return pa.table(columns | own)


def _json(document: object) -> bytes:
    return json.dumps(document, indent=1).encode()


def _parquet(table: pa.Table) -> bytes:
    out = pa.BufferOutputStream()
    pq.write_table(table, out)
    return bytes(out.getvalue())
