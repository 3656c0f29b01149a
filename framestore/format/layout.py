"""The names inside a store. Nothing by any other name is ever written or deleted."""

import re
from pathlib import Path

MANIFEST = "manifest.json"
SHARDS = "shards"
INDEX_NAME = re.compile(r"index-([0-9]+)\.parquet")
SHARD_NAME = re.compile(r"[0-9a-f]{24}")

# Inside a shard.
METADATA = "zarr.json"
CHUNKS = {"frames": "frames/c.0.0.0.0", "time": "time/c.0", "source_frame": "source_frame/c.0"}

# Only while a build runs, or is unfinished.
LOCK = "framestore.lock"
JOURNAL = "unfinished-build.json"
SCRATCH_NAME = re.compile(r"scratch-[0-9a-f]{24}")


def shard_path(root: Path, name: str) -> Path:
    return root / SHARDS / name


def names(folder: Path, pattern: re.Pattern[str]) -> list[str]:
    """The entries of `folder`, if there is one, that match `pattern`."""
    found = (entry.name for entry in folder.iterdir()) if folder.is_dir() else ()
    return sorted(name for name in found if pattern.fullmatch(name))
