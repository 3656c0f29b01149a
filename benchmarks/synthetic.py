"""Stores of very many tiny videos, written through the format layer with no ffmpeg."""

import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from framestore.common.names import digest
from framestore.common.shapes import Size
from framestore.format import disk, index, layout
from framestore.format.contents import Column
from framestore.format.manifest import Manifest, Settings
from framestore.format.writer import Chunk, ShardWriter

FRAMES, SIDE = 4, 4


@patch.object(disk, "sync", lambda fd: None)  # To sync thousands of shards would take minutes.
def write(root: Path, shards: int, videos_per_shard: int, codec: str = "raw") -> None:
    """Every byte of video n is n % 256."""
    (root / layout.SHARDS).mkdir(parents=True)
    settings, tables = Settings(str(SIDE), codec=codec), []
    for number in range(shards):
        name, rows = digest(number), []
        with ShardWriter(root / "new", Size(SIDE, SIDE), settings.coder) as out:
            for n in range(number * videos_per_shard, (number + 1) * videos_per_shard):
                pixels = np.full((SIDE, SIDE, 3), n % 256, np.uint8)
                row = out.add((pixels, frame / 30, frame) for frame in range(FRAMES))
                row |= {"key": f"class{n % 400}/{digest(n)}.mp4", "label": n % 400}
                row |= {"fingerprint": f"1000-{digest(-n)}"}
                rows.append(row | {"fps": 30.0, "duration": FRAMES / 30})
            rows = out.finish(layout.shard_path(root, name), rows, {"failures": []})
        tables.append(index.to_table(rows))
    _commit(root, settings, tables, [f"class{n}" for n in range(400)])


def write_linked(root: Path, shards: int, videos_per_shard: int) -> None:
    """The keys of `write`, in far less time: all shards are hard links to the first."""
    write(root, 1, videos_per_shard)
    first, tables = pq.read_table(root / "index-1.parquet"), []
    for number in range(shards):
        if number:
            original, link = (layout.shard_path(root, digest(n)) for n in (0, number))
            shutil.copytree(original, link, copy_function=os.link)
        ids = range(number * videos_per_shard, (number + 1) * videos_per_shard)
        own = {
            "key": [f"class{n % 400}/{digest(n)}.mp4" for n in ids],
            "label": [n % 400 for n in ids],
            "fingerprint": [f"1000-{digest(-n)}" for n in ids],
            "shard": [digest(number)] * videos_per_shard,
        }
        tables.append(pa.table([own.get(c, first[c]) for c in first.column_names], first.schema))
    for name in ("index-1.parquet", layout.MANIFEST):
        (root / name).unlink()
    _commit(root, Settings(str(SIDE)), tables, [f"class{n}" for n in range(400)])


@patch.object(disk, "sync", lambda fd: None)
def write_episodes(root: Path, shards: int, episodes_per_shard: int, steps: int) -> None:
    """Episodes with an `action`. All shards are hard links to one, which spares the disk."""
    (root / layout.SHARDS).mkdir(parents=True)
    settings, first = Settings(str(SIDE)), layout.shard_path(root, digest(0))
    frame_bytes, numbers = SIDE * SIDE * 3, range(steps)
    frames = Chunk(bytes(steps * frame_bytes), numbers, numbers, lengths=[frame_bytes] * steps)
    actions, columns = np.zeros((steps, 14), np.float32), {"action": Column("float32", (14,))}
    about = {"key": "", "fingerprint": "", "fps": 1.0, "duration": float(steps)}
    with ShardWriter(root / "new", Size(SIDE, SIDE), settings.coder, arrays=columns) as out:
        rows = [
            out.add_chunks([frames], {"action": [actions]}) | about
            for _ in range(episodes_per_shard)
        ]
        rows = out.finish(first, rows, {"failures": []})
    tables = []
    for number in range(shards):
        name = digest(number)
        if number:
            shutil.copytree(first, layout.shard_path(root, name), copy_function=os.link)
        own = [row | {"shard": name, "key": f"{number}/{n}"} for n, row in enumerate(rows)]
        tables.append(index.to_table(own))
    _commit(root, settings, tables, [])


def _commit(root: Path, settings: Settings, tables: list[pa.Table], classes: list[str]) -> None:
    data = index.encode(pa.concat_tables(tables))
    disk.write(root / "index-1.parquet", data)
    manifest = Manifest("synthetic", settings, 1, "index-1.parquet", digest(data), classes)
    disk.write(root / layout.MANIFEST, manifest.encode())
