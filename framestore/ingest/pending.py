"""The videos that a Writer has added since its last commit.

Their shards stay in the scratch folder until then, so giving them up leaves the store untouched.
"""

import secrets
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import cores, text
from framestore.errors import BadVideoError
from framestore.format import index
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import ShardWriter
from framestore.ingest import packing, tasks
from framestore.ingest.lerobot_meta import write_lerobot_meta
from framestore.ingest.options import BuildOptions
from framestore.ingest.transaction import Transaction
from framestore.ingest.workspace import Workspace
from framestore.labels.classes import MAX_LABEL, number_labels
from framestore.sources.source import VideoInfo

# These bound the open files, and the rows that are Python objects at a time.
_MOST_OPEN, _MOST_IN_A_SHARD = 16, 1024


class OpenShard(NamedTuple):
    out: ShardWriter
    rows: list[Row]  # Of its whole videos.


class PendingVideos:
    """It holds the store's lock until it is closed."""

    def __init__(self, root: Path, options: BuildOptions) -> None:
        self._workspace = Workspace(root, options.overwrite)
        try:
            self._workspace.refuse_if_unfinished("A Writer cannot add to it.")
            self._transaction = transaction = Transaction(self._workspace)
            transaction.configure(options, Settings(size="native"))
        except BaseException:
            self._workspace.close()
            raise
        self.settings = transaction.settings
        self.camera_order = transaction.camera_order()
        self._keys = set(map(text.normal, transaction.table["key"].to_pylist()))
        self._labels: dict[str, str | int | None] = {}  # Of the new videos, in id order.
        self._numbered = transaction.labelling.numbered
        self._named = bool(transaction.classes) and not self._numbered
        self._open: dict[Hashable, OpenShard] = {}
        self._finished: dict[Path, pa.Table] = {}  # The rows of each shard.

    def __len__(self) -> int:
        return len(self._labels)

    def close(self) -> None:
        for shard in self._open.values():
            shard.out.close()
        self._workspace.close()

    def checked(self, row: Row) -> Row:
        """Keys are unique, and a store's classes are all names or all bare numbers."""
        label, classes = row["label"], self._transaction.classes
        if (key := text.normal(row["key"])) in self._keys:
            if key in map(text.normal, self._transaction.removed_keys()):
                raise BadVideoError("that key was removed from the store; choose another")
            raise BadVideoError("the store has that key; choose another")
        if isinstance(label, str) and self._numbered:
            raise BadVideoError(f"its label is {label!r}, and the store's are numbers; give one")
        if isinstance(label, int) and self._named:
            if label >= len(classes):
                raise BadVideoError(f"the store has no class {label} yet; give its name")
            return row | {"label": classes[label]}
        if isinstance(label, int) and label >= MAX_LABEL:
            raise BadVideoError(f"its label must be below {MAX_LABEL:,}; got {label}")
        return row

    def shard_for(self, video: VideoInfo) -> OpenShard:
        kind = packing.kind(video)
        if kind not in self._open:
            folder = self._workspace.scratch / secrets.token_hex(12)
            out = tasks.new_shard(folder, video, self.settings, cores.available())
            self._open[kind] = OpenShard(out, [])
        return self._open[kind]

    def keep(self, shard: OpenShard, row: Row, cameras: Iterable[str]) -> None:
        """Count a video that is whole in its shard."""
        key, label = row["key"], row["label"]
        shard.rows.append(row | {"label": None, "fingerprint": row["checksum"]})
        self.camera_order += [name for name in cameras if name not in self.camera_order]
        self._keys.add(text.normal(key))
        self._labels[key] = label
        self._named |= isinstance(label, str)
        self._numbered |= isinstance(label, int)

    def finish_full_shards(self) -> None:
        for kind, (out, rows) in list(self._open.items()):
            is_full = len(rows) == _MOST_IN_A_SHARD or out.written >= self._transaction.shard_size
            if is_full or len(self._open) > _MOST_OPEN:
                self._finish(kind)

    def _finish(self, kind: Hashable) -> None:
        out, rows = self._open.pop(kind)
        with out:
            if rows:
                # With no settings among its attributes, no build takes it for its own.
                attributes = {"build_id": self._workspace.build_id}
                folder = self._workspace.scratch / secrets.token_hex(12)
                self._finished[folder] = index.to_table(out.finish(folder, rows, attributes))

    def commit(self) -> None:
        transaction = self._transaction
        for kind in list(self._open):
            self._finish(kind)
        labels = list(self._labels.values())
        transaction.classes, numbers = number_labels(labels, kept=transaction.classes)
        transaction.labelling = replace(transaction.labelling, numbered=self._numbered)
        rows = pa.concat_tables(self._finished.values())
        rows = rows.take(pc.index_in(pa.array(self._labels, pa.string()), value_set=rows["key"]))
        at = rows.schema.get_field_index("label")
        transaction.put(rows.set_column(at, rows.field(at), pa.array(numbers, pa.int64())))
        with self._workspace.moved_in(self._finished):
            transaction.commit()
        write_lerobot_meta(self._workspace, transaction.table)
