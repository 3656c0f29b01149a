"""index-<n>.parquet: one row a video. The row number is the video's id."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from framestore.common.names import digest
from framestore.common.shapes import Bools, Floats, Ints
from framestore.common.text import as_key, normal, quoted
from framestore.errors import StoreError, UnknownNameError
from framestore.format import contents, layout
from framestore.format.manifest import RESTORE, Manifest
from framestore.storage.storage import Storage, answer

Row = dict[str, Any]
NO_LABEL = -100  # What torch's cross-entropy ignores.

_VERSION_1 = pa.schema(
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


GEOMETRY = "source_height", "source_width", "scale_x", "scale_y", "shift_x", "shift_y"
_OF_THE_SHARD = "shard_frames", "shard_bytes", "shard_samples", "chunk_frames"
_WHOLE = "source_height", "source_width", "audio_start", "audio_samples", *_OF_THE_SHARD
# What version 2 adds is null for the videos that version 1 stored.
SCHEMA = pa.schema(
    [
        *_VERSION_1,
        *(pa.field(name, pa.float64()) for name in ("scale_x", "scale_y", "shift_x", "shift_y")),
        *(pa.field(name, pa.int64()) for name in _WHOLE),
        pa.field("arrays", pa.string()),
        # Version 3's. Each is JSON, and null for a video with one plain camera and no text.
        pa.field("cameras", pa.string()),  # Of the shard: their names, sizes and files' lengths.
        pa.field("camera_geometry", pa.string()),  # By camera after the first: its GEOMETRY.
        pa.field("texts", pa.string()),  # By array of text: its distinct values.
    ]
)
# What `store.table` does not show.
FULL_SCHEMA = pa.schema(
    [
        *SCHEMA,
        pa.field("removed", pa.bool_()),  # True or null. The others are version 4's.
        pa.field("modified", pa.string()),  # A digest of its files' modification times.
        pa.field("content_hash", pa.string()),  # Of all their bytes.
        pa.field("sidecar_digests", pa.string()),  # JSON: of each member that sidecars gave.
        pa.field("segment", pa.bool_()),  # True if its key is another video's, and #START-STOP.
    ]
)
_VERSION_3_ONLY = ("sidecar_members", "updated")


def to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, FULL_SCHEMA)


def removed_row(row: Row, like: Row) -> Row:
    """A removed video in a copy: its key and its source's identity, with no frames and no meta.

    It claims the shard of the video `like`, so that all rows of an index name one that exists.
    """
    of_the_shard = "shard", "height", "width", "arrays", "cameras", *_OF_THE_SHARD
    own = "key", "split", "fps", "checksum", "fingerprint", "modified", "content_hash", "segment"
    nothing = {"start": 0, "frames": 0, "duration": 0.0, "bytes": 0, "removed": True}
    return {n: like.get(n) for n in of_the_shard} | {n: row[n] for n in own} | nothing


def not_removed(table: pa.Table) -> pa.Table:
    removed = np.asarray(table["removed"].fill_null(False))
    return table.filter(~removed) if removed.any() else table


class Totals(NamedTuple):
    frames: int
    bytes: int
    sizes: dict[str, int]
    rates: dict[str, int]


def totals(table: pa.Table) -> Totals:
    """Sums over some rows of an index."""
    sizes = Counter(zip(table["width"].to_pylist(), table["height"].to_pylist()))
    rates = Counter(table["fps"].to_numpy().round(2).tolist())
    return Totals(
        int(table["frames"].to_numpy().sum()),
        int(table["bytes"].to_numpy().sum()),
        {f"{width}x{height}": n for (width, height), n in sizes.most_common()},
        {f"{rate:g}": n for rate, n in rates.most_common()},
    )


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=1 << 17)
    return bytes(sink.getvalue())


def read(storage: Storage, manifest: Manifest, data: bytes | None = None) -> "Index":
    """The index that `manifest` names. `data` is its file, if that is at hand."""
    path = quoted(storage.describe(manifest.index))
    try:
        data = data or storage.read(manifest.index)
        if digest(data) != manifest.index_checksum:
            raise ValueError("wrong checksum")
        return Index(data, manifest)
    except FileNotFoundError as error:
        raise StoreError(
            f"{path} is missing{answer(error)}. If the store was overwritten or is being copied, "
            f"open it again. Otherwise: {RESTORE}"
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, pa.ArrowException) as error:
        raise StoreError(f"{path} is damaged or was edited. {RESTORE}") from error


def _check_columns(schema: pa.Schema) -> None:
    """Those of version 1 must be there, and known ones have their types. Others are passed over."""
    fields = {field.name: field for field in schema}
    if len(fields) != len(schema) or not fields.keys() >= set(_VERSION_1.names):
        raise ValueError("wrong columns")
    if any(not fields.get(known.name, known).equals(known) for known in FULL_SCHEMA):
        raise ValueError("wrong types")


def _version_3_digests(sidecar_members: str | None, updated: str | None) -> str | None:
    """Version 3 has the digest of a sidecar's member only if `update` has corrected it."""
    if not (sidecar_members and updated):
        return None
    replaced = json.loads(updated)
    names = [name for names in json.loads(sidecar_members).values() for name in names]
    digests = {name: replaced[f"meta.{name}"] for name in names if replaced.get(f"meta.{name}")}
    return json.dumps(digests) if digests else None


class Index:
    """One snapshot of a store's index.

    Reading pixels needs a few numeric columns, which are NumPy arrays here. The text columns are
    several times larger, so they are parsed only when asked for.
    """

    def __init__(self, data: bytes, manifest: Manifest) -> None:
        self.data, classes = data, len(manifest.classes)
        self._schema = self._open().schema_arrow
        self._numbers: dict[str, Floats] = {}
        self._camera_sizes: dict[str, Ints] = {}
        self._json: dict[str, pa.ChunkedArray] = {}
        _check_columns(self._schema)
        self.start: Ints = self._read("start").to_numpy()
        self.frames: Ints = self._read("frames").to_numpy()
        self.height: Ints = self._read("height").to_numpy()
        self.width: Ints = self._read("width").to_numpy()
        self.label: Ints = self._read("label").fill_null(NO_LABEL).to_numpy()
        self.commits = manifest.commits or [len(self)]  # An older store counts as one.
        shards = self._read("shard", read_dictionary=["shard"]).combine_chunks()
        self.shard: Ints = shards.indices.to_numpy()
        self.shard_names: list[str] = shards.dictionary.to_pylist()
        self._examples = np.zeros(len(self.shard_names), np.int64)  # A video of each shard.
        self._examples[self.shard] = np.arange(len(self))
        if not (
            all(map(layout.SHARD_NAME.fullmatch, self.shard_names))
            and self.start.min() >= 0
            and min(self.height.min(), self.width.min()) > 0
            and (self.frames >= ~self.removed).all()
            and all((a[self._examples][self.shard] == a).all() for a in (self.height, self.width))
            and np.all((self.label == NO_LABEL) | ((self.label >= 0) & (self.label < classes)))
        ):
            raise ValueError("a value is out of range")

    def _open(self, **options: object) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.data), **options)

    def _read(self, name: str, **options: object) -> pa.ChunkedArray:
        if name not in self._schema.names:
            return pa.chunked_array([pa.nulls(len(self), FULL_SCHEMA.field(name).type)])
        return self._open(**options).read([name], use_threads=False)[name]

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def keys(self) -> pa.ChunkedArray:
        return self._read("key")

    @cached_property
    def fingerprints(self) -> pa.ChunkedArray:
        return self._read("fingerprint")

    @cached_property
    def removed(self) -> Bools:
        """By id. A removed video keeps its row, so that ids stay as they are."""
        return np.asarray(self._read("removed").fill_null(False))

    @cached_property
    def split_groups(self) -> Ints:
        """By id: the first id that is, or was cut from, the same video."""
        is_segment = self._read("segment").fill_null(False)
        if not np.any(is_segment):
            return np.arange(len(self))
        whole = pc.replace_substring_regex(self.keys, r"(#[0-9]+-[0-9]+)+$", "")
        names = pc.if_else(is_segment, whole, self.keys)
        return np.asarray(pc.index_in(names, value_set=names), np.int64)

    def removed_keys(self) -> list[str]:
        return list(self.keys.filter(self.removed).to_pylist())

    @cached_property
    def table(self) -> pa.Table:
        """The columns that readers use."""
        return pa.table([self._read(name) for name in SCHEMA.names], SCHEMA)

    @cached_property
    def all_columns(self) -> pa.Table:
        """What a commit must write back: `FULL_SCHEMA`, then any columns of a later release."""
        known = {*FULL_SCHEMA.names, *_VERSION_3_ONLY}
        unknown = [field.with_nullable(True) for field in self._schema if field.name not in known]
        schema = pa.schema([*FULL_SCHEMA, *unknown])
        columns = {name: self._read(name) for name in schema.names if name not in SCHEMA.names}
        if set(_VERSION_3_ONLY) <= set(self._schema.names):
            history = (self._read(name).to_pylist() for name in _VERSION_3_ONLY)
            columns["sidecar_digests"] = pa.array(map(_version_3_digests, *history), pa.string())
        return pa.table([*self.table.columns, *columns.values()], schema)

    def numbers(self, name: str) -> Floats:
        """Any numeric column, with NaN for null."""
        if name not in self._numbers:
            self._numbers[name] = np.asarray(self._read(name).cast(pa.float64()))
        return self._numbers[name]

    def json_cell(self, name: str, video: int) -> Any:
        """A cell of a column of JSON objects."""
        if name not in self._json:
            self._json[name] = self._read(name, read_dictionary=[name])
        return json.loads(self._json[name][video].as_py() or "{}")

    def samples(self, video: int) -> range:
        """Where a video's sound lies in its shard's."""
        start, count = (self.numbers(name).item(video) for name in ("audio_start", "audio_samples"))
        return range(int(start), int(start + count)) if count > 0 else range(0)

    @cached_property
    def _shard_rows(self) -> list[Row]:
        names = "height", "width", "arrays", "cameras", *_OF_THE_SHARD
        rows = pa.table({name: self._read(name).take(self._examples) for name in names})
        return list(rows.to_pylist())

    def shard_row(self, number: int) -> Row:
        """What the rows of a shard's videos have in common."""
        return self._shard_rows[number] | {"shard": self.shard_names[number]}

    @cached_property
    def cameras(self) -> list[dict[str, contents.Camera]]:
        """Of each shard."""
        try:
            return [contents.decode_cameras(row) for row in self._shard_rows]
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"The store's index is damaged: {error}. {RESTORE}") from error

    @cached_property
    def camera_names(self) -> set[str]:
        """Of all videos whose cameras have names."""
        return {name for cameras in self.cameras for name in cameras} - {layout.FRAMES}

    def frame_sizes(self, ids: Ints, camera: str | None = None) -> Ints:
        """(N, 2): the height and width of a camera, by default the first. 0 where there is none."""
        if camera is None:
            sizes = np.empty((len(ids), 2), np.int64)
            sizes[:, 0], sizes[:, 1] = self.height[ids], self.width[ids]
            return sizes
        if camera not in self._camera_sizes:
            of_shards = [each[camera].size if camera in each else (0, 0) for each in self.cameras]
            self._camera_sizes[camera] = np.array(of_shards, np.int64)
        return self._camera_sizes[camera][self.shard[ids]]

    def geometry(self, ids: Ints, camera: str | None = None) -> Floats:
        """(N, 6): a camera's GEOMETRY, with NaN where it was not recorded."""
        found = np.stack([self.numbers(name)[ids] for name in GEOMETRY], axis=1)
        for row, video in enumerate(ids.tolist() if camera else ()):
            if camera != next(iter(self.cameras[self.shard[video]])):
                own = self.json_cell("camera_geometry", video).get(camera, {})
                found[row] = np.array([own.get(name) for name in GEOMETRY], np.float64)
        return found

    def texts(self, video: int, array: str) -> list[str]:
        """The values that the numbers in a video's array of text stand for."""
        return list(self.json_cell("texts", video).get(array, ()))

    @cached_property
    def _ids(self) -> dict[str, int]:
        exact = {key: n for n, key in enumerate(self.keys.to_pylist())}
        return {normal(key): n for key, n in exact.items() if not key.isascii()} | exact

    @cached_property
    def ids_by_name(self) -> dict[str, tuple[int, ...]]:
        """By the last part of their keys: the first few videos that have it."""
        found: dict[str, tuple[int, ...]] = {}
        for n, key in enumerate(self.keys.to_pylist()):
            name = normal(key.rpartition("/")[2])
            found[name] = (*found.get(name, ()), n)[:4]
        return found

    def id_of(self, key: str) -> int:
        key = as_key(str(key))
        found = self._ids.get(key, self._ids.get(normal(key)))
        if found is None:
            raise UnknownNameError(
                f"No video has the key {key!r}. A key is the path below SOURCE, "
                f"such as {self.keys[0].as_py()!r}."
            )
        return found
