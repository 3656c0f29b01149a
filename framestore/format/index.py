"""index-<n>.parquet: one row a video. The row number is the video's id."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from framestore.checks import Floats, Ints
from framestore.digest import digest
from framestore.errors import StoreError, UnknownNameError
from framestore.format import layout
from framestore.format.manifest import RESTORE, Manifest
from framestore.text import as_key, normal, quoted

Row = dict[str, Any]
NO_LABEL = -100  # What torch's cross-entropy ignores.

SCHEMA = pa.schema(
    [
        pa.field("key", pa.string(), nullable=False),
        pa.field("shard", pa.string(), nullable=False),
        pa.field("start", pa.int64(), nullable=False),
        pa.field("frames", pa.int64(), nullable=False),
        pa.field("height", pa.int64(), nullable=False),
        pa.field("width", pa.int64(), nullable=False),
        pa.field("fps", pa.float64(), nullable=False),
        pa.field("duration", pa.float64(), nullable=False),
        pa.field("label", pa.int64()),
        pa.field("split", pa.string()),
        pa.field("meta", pa.string()),
        pa.field("bytes", pa.int64(), nullable=False),
        pa.field("checksum", pa.string(), nullable=False),
        pa.field("fingerprint", pa.string(), nullable=False),
        pa.field("warning", pa.string()),
    ]
)


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, SCHEMA)


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=1 << 17)
    return bytes(sink.getvalue())


class Index:
    """One snapshot of a store's index.

    Reading pixels needs a few numeric columns, which are NumPy arrays here. The text columns are
    several times larger, so they are parsed only when asked for.
    """

    def __init__(self, root: Path, manifest: Manifest) -> None:
        path = root / manifest.index
        try:
            if not path.is_file():
                raise StoreError(
                    f"{quoted(path)} is missing. If the store was overwritten, open it again. "
                    f"Otherwise: {RESTORE}"
                )
            self._data = path.read_bytes()
            if digest(self._data) != manifest.index_checksum:
                raise ValueError("wrong checksum")
            self._load(len(manifest.classes))
        except StoreError:
            raise
        except OSError as error:
            raise StoreError(f"Cannot read {quoted(path)}: {error.strerror or error}.") from error
        except (ValueError, pa.ArrowException) as error:
            raise StoreError(f"{quoted(path)} is damaged or was edited. {RESTORE}") from error

    def _load(self, classes: int) -> None:
        if not self._open().schema_arrow.equals(SCHEMA):
            raise ValueError("wrong columns")
        self.start: Ints = self._read("start").to_numpy()
        self.frames: Ints = self._read("frames").to_numpy()
        self.height: Ints = self._read("height").to_numpy()
        self.width: Ints = self._read("width").to_numpy()
        self.label: Ints = self._read("label").fill_null(NO_LABEL).to_numpy()
        shards = self._read("shard", read_dictionary=["shard"]).combine_chunks()
        self.shard: Ints = shards.indices.to_numpy()
        self.shard_names: list[str] = shards.dictionary.to_pylist()
        if not (
            all(map(layout.SHARD_NAME.fullmatch, self.shard_names))
            and self.start.min() >= 0
            and min(self.frames.min(), self.height.min(), self.width.min()) > 0
            and np.all((self.label == NO_LABEL) | ((self.label >= 0) & (self.label < classes)))
        ):
            raise ValueError("a value is out of range")

    def _open(self, **options: object) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self._data), **options)

    def _read(self, name: str, **options: object) -> pa.ChunkedArray:
        return self._open(**options).read([name], use_threads=False)[name]

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def duration(self) -> Floats:
        return np.asarray(self._read("duration"))

    @cached_property
    def keys(self) -> pa.ChunkedArray:
        return self._read("key")

    @cached_property
    def table(self) -> pa.Table:
        return self._open().read(use_threads=False)

    @cached_property
    def _ids(self) -> dict[str, int]:
        exact = {key: n for n, key in enumerate(self.keys.to_pylist())}
        return {normal(key): n for key, n in exact.items() if not key.isascii()} | exact

    def id_of(self, key: str) -> int:
        key = as_key(str(key))
        found = self._ids.get(key, self._ids.get(normal(key)))
        if found is None:
            raise UnknownNameError(
                f"No video has the key {key!r}. A key is the path below SOURCE, "
                f"such as {self.keys[0].as_py()!r}."
            )
        return found
