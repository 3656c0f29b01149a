"""Stores of very many tiny videos, written through the format layer with no ffmpeg."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from framestore.common.names import digest
from framestore.common.shapes import Size
from framestore.format import disk, index, layout
from framestore.format.manifest import Manifest, Settings
from framestore.format.writer import ShardWriter

FRAMES, SIDE = 4, 4


@patch.object(disk, "sync", lambda fd: None)  # To sync thousands of shards would take minutes.
def write(root: Path, shards: int, videos_per_shard: int) -> None:
    """Every byte of video n is n % 256."""
    (root / layout.SHARDS).mkdir(parents=True)
    settings, tables = Settings(str(SIDE), codec="raw"), []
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
    classes = [f"class{n}" for n in range(400)]
    data = index.encode(pa.concat_tables(tables))
    disk.write(root / "index-1.parquet", data)
    manifest = Manifest("synthetic", settings, 1, "index-1.parquet", digest(data), classes)
    disk.write(root / layout.MANIFEST, manifest.encode())
