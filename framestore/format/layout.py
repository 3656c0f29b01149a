"""The names inside a store. Nothing by any other name is ever written or deleted."""

import re
from pathlib import Path

FORMAT_VERSION = 4

MANIFEST = "manifest.json"
SHARDS = "shards"
INDEX_NAME = re.compile(r"index-([0-9]+)\.parquet")
SHARD_NAME = re.compile(r"[0-9a-f]{24}")

# What makes a store a LeRobot data set too. It is derived, and no part of a commit.
META_INFO, META_STATS, META_TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
META_EPISODES = "meta/episodes/chunk-000/file-000.parquet"
META_STAMP = "meta/framestore.json"  # Which videos the others describe.

# Inside a shard.
METADATA = "zarr.json"
FRAMES, TIME, SOURCE_FRAME, ARRAYS, AUDIO = "frames", "time", "source_frame", "arrays", "audio"
CAMERAS = "cameras"  # Those after the first, which is FRAMES whatever its name.
FILE_NAME = re.compile(r"zarr\.json|c(\.0)+")

# Only while a build runs, or is unfinished.
LOCK = "framestore.lock"
JOURNAL = "unfinished-build.json"
SCRATCH_NAME = re.compile(r"scratch-[0-9a-f]{24}")


def shard_path(root: Path, name: str) -> Path:
    return root / SHARDS / name


def chunk_name(array: str, axes: int) -> str:
    """The one file of data that an array has."""
    return f"{array}/c{'.0' * axes}"


def names(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    """The entries of `folder`, if there is one, that match `pattern`."""
    found = (entry.name for entry in folder.iterdir()) if folder.is_dir() else ()
    return sorted(name for name in found if pattern.fullmatch(name))
