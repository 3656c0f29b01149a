"""The one way to change a store: edit a draft of its index, compare it with the old, commit."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import progress
from framestore.common.names import digest
from framestore.common.shapes import Bools, Ints
from framestore.common.text import Problem
from framestore.errors import warn_at_caller
from framestore.format import disk, index, layout
from framestore.format.manifest import Manifest, Settings
from framestore.ingest import losses
from framestore.ingest.options import SHARD_SIZE, BuildOptions, resolve_settings
from framestore.ingest.workspace import Workspace, index_number
from framestore.labels import members
from framestore.labels.assign import Labelling
from framestore.labels.cells import BATCH
from framestore.labels.members import Members
from framestore.sources.found import SECOND

_EARLIER_INDEXES = 3  # For a reader that has read the manifest, and not yet its index.
_VALUES = ["label", "split", "meta", "sidecar_digests", "removed"]  # A replaced video keeps them.


class Differences(NamedTuple):
    """The keys of the videos for which SOURCE gives other values than are stored."""

    differing: set[str]
    changed: set[str]  # Those of them whose sidecars are known to have changed.


class Transaction:
    """A draft of a store: at first the store itself, or an empty one if that is overwritten.

    `table` is the draft's index, and the other attributes make its manifest. Rows that do not
    change never leave Arrow.

        with Workspace(root) as workspace:
            workspace.refuse_if_unfinished("Nothing can be removed yet.")
            transaction = Transaction(workspace)
            transaction.set_removed(ids, True)
            transaction.commit()
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.before = None if workspace.overwrite else workspace.committed
        old = self.before.manifest if self.before else Manifest("", Settings(), SHARD_SIZE)
        self.table = self.before.index.all_columns if self.before else index.to_table([])
        self.settings, self.shard_size, self.failures = old.settings, old.shard_size, old.failures
        self.classes = list(old.classes)  # Append to it, or call `renumber`.
        self.labelling = Labelling.from_manifest(old.labelling)
        self.commits = self.before.index.commits if self.before else []

    def configure(self, options: BuildOptions, defaults: Settings) -> None:
        """Take a command's settings. Those left out are the store's, or its unfinished build's."""
        kept = None if options.overwrite else self._workspace.settings
        self.settings = resolve_settings(options, kept, defaults)
        self.shard_size = options.shard_size or self.shard_size

    def put(self, rows: pa.Table) -> None:
        """Append whole index rows. One whose key is stored takes its place, and its labels."""
        at = pc.index_in(rows["key"], value_set=self.table["key"])
        if len(ids := at.drop_null().to_numpy()):
            self._set_rows(ids, rows.filter(at.is_valid()).drop_columns(_VALUES))
        new = rows.filter(at.is_null())
        for field in self.table.schema:
            if field.name not in new.column_names:  # A later release's column.
                new = new.append_column(field, pa.nulls(len(new), field.type))
        self.table = pa.concat_tables([self.table, new])
        if self.failures:
            self.set_failures([], tried=rows["key"].to_pylist())

    def camera_order(self) -> list[str]:
        """The names of the draft's cameras, in the order in which its videos first have them."""
        cells = self.table["cameras"].drop_null().unique().to_pylist()
        return list(dict.fromkeys(each["name"] for cell in cells for each in json.loads(cell)))

    def set_failures(self, failures: list[Problem], tried: Iterable[str]) -> None:
        """An earlier failure is kept until its key, or one in its folder or tar, is tried again."""
        if self.failures:
            again = {part for key in tried for part in accumulate(key.split("/"), "{}/{}".format)}
            kept = [
                old
                for old in self.failures
                if old["key"].removesuffix(SECOND).rstrip("/") not in again
            ]
            failures = list({each["key"]: each for each in kept + failures}.values())
        self.failures = sorted(failures, key=itemgetter("key"))

    def inherit_failures(self, reasons: Mapping[str, str]) -> None:
        """Those of a store that is copied, unless this one has the video."""
        keys = pa.array(list(reasons), pa.string())
        lacking = keys.filter(pc.invert(pc.is_in(keys, value_set=self.table["key"]))).to_pylist()
        self.set_failures([Problem(key=key, reason=reasons[key]) for key in lacking], tried=())

    def renumber(self, classes: Sequence[str], numbers: Mapping[str, int]) -> None:
        """Change to these classes. `numbers` has the new number of each old class that stays."""
        lookup = pa.array([numbers.get(name) for name in self.classes], pa.int64())
        self._set_column("label", lookup.take(self.table["label"]))
        self.classes = list(classes)

    def set_columns(self, rows: pa.Table) -> None:
        """`rows` has `key`, with keys that the draft has, and the columns to set."""
        self._set_rows(self.ids(rows["key"]), rows.drop_columns("key"))

    def add_columns(self, rows: pa.Table, add: bool, replace: bool) -> set[str]:
        """As `set_columns`, but it fills nulls if `add`, and changes other cells only if `replace`.

        Returns the keys whose cells differ, or stay null for want of `add`.
        """
        ids, differing = self.ids(rows["key"]), set[str]()
        for name in rows.drop_columns("key").column_names:
            old, new = self.table[name].take(ids), rows[name]
            differs = pc.coalesce(pc.not_equal(old, new), pc.and_(new.is_valid(), not add))
            differing.update(rows["key"].filter(differs).to_pylist())
            if add:
                self.update(ids, name, new if replace else pc.coalesce(old, new))
        return differing

    def update(self, ids: Ints, name: str, column: pa.Array) -> Bools:
        """Set one column, but where it is null. Returns where that made a change."""
        old = self.table[name].take(ids)
        self._set_rows(ids, pa.table({name: pc.coalesce(column, old)}))
        return np.asarray(pc.coalesce(pc.not_equal(old, column), column.is_valid()))

    def set_members(self, ids: Ints, columns: Mapping[str, Sequence[Any]]) -> dict[str, Bools]:
        """Set members of meta from a table's columns. Returns where each made a change."""
        if not columns:
            return {}
        meta, changed = members.set_from_table(self.table, ids, columns)
        self._set_rows(ids, pa.table({"meta": meta}))
        return changed

    def add_members(
        self, offered: Mapping[str, Members], replace: bool, theirs: Mapping[str, str] | None = None
    ) -> Differences:
        """Add the members that sidecars give, by key. One that differs stays unless `replace`.

        If they come from a store, `theirs` has its `sidecar_digests`.
        """
        keys, found = list(offered), Differences(set(), set())
        ids = self.ids(pa.array(keys, pa.string()))
        old = self.table.select(["meta", "sidecar_digests"]).take(ids)
        batches = [old[:0]]
        for first in range(0, len(keys), BATCH):
            metas, digests = map(members.decode_all, old.slice(first, BATCH).columns)
            for key, meta, own in zip(keys[first : first + BATCH], metas, digests):
                known = own if theirs is None else {}
                for name in members.add(meta, offered[key], known, replace):
                    found.differing.add(key)
                    if name in known:
                        found.changed.add(key)
                if theirs:  # A member that both stores now have alike has the same past.
                    own |= {n: d for n, d in json.loads(theirs[key]).items() if n in known}
            batches.append(pa.table(list(map(members.encode_all, (metas, digests))), old.schema))
        self._set_rows(ids, pa.concat_tables(batches))
        return found

    def set_removed(self, ids: Ints, removed: bool) -> None:
        marks = pa.repeat(pa.scalar(removed or None, pa.bool_()), len(ids))
        self._set_rows(ids, pa.table({"removed": marks}))

    def removed_keys(self) -> list[str]:
        return list(self.table["key"].filter(self.table["removed"]).to_pylist())

    def ids(self, keys: pa.Array | pa.ChunkedArray) -> Ints:
        found = pc.index_in(keys, value_set=self.table["key"])
        assert not found.null_count
        return np.asarray(found, np.int64)

    def _set_rows(self, ids: Ints, values: pa.Table) -> None:
        if not len(ids):
            return
        picks = np.arange(len(self.table))
        picks[ids] = len(self.table) + np.arange(len(ids))
        for name in values.column_names:
            both = pa.chunked_array(self.table[name].chunks + values[name].chunks)
            self._set_column(name, both.take(picks))

    def _set_column(self, name: str, values: pa.ChunkedArray) -> None:
        at = self.table.schema.get_field_index(name)
        self.table = self.table.set_column(at, self.table.field(at), values)

    def _is_unchanged(self) -> bool:
        """Whether a commit would write nothing."""
        if self.before is None:
            return False
        old, rows = self.before.manifest, self.before.index.all_columns
        if old.format_version == layout.FORMAT_VERSION:
            same_rows = self.table.equals(rows) and old.failures == self.failures
        else:  # Bookkeeping alone is no reason to lock earlier releases out of a store.
            seen = [*index.SCHEMA.names, "removed"]
            same_rows = self.table.select(seen).equals(rows.select(seen))
        return bool(
            same_rows
            and (old.shard_size, old.classes) == (self.shard_size, self.classes)
            and old.settings.encode() == self.settings.encode()
            and Labelling.from_manifest(old.labelling) == self.labelling
        )

    def commit(self, quiet: bool = False) -> None:
        """Warn of what goes, and publish. Replacing manifest.json is the step that readers see.

        A dry run only warns.
        """
        workspace = self._workspace
        if workspace.committed:
            old = workspace.committed.index.all_columns
            if warning := losses.warning(old, self.table, workspace.overwrite):
                warn_at_caller(warning)
        if workspace.dry_run:
            return
        if self._is_unchanged():
            workspace.end(keep=workspace.committed_names())
            return
        name, checksum = self._write_index()
        used = {name, *self.table["shard"].unique().to_pylist()}
        unused = workspace.committed_names() - used if self.before else set()
        earlier = sorted(filter(layout.INDEX_NAME.fullmatch, unused), key=index_number)
        retired = sorted(unused.difference(earlier[:-_EARLIER_INDEXES]))
        manifest = Manifest(
            workspace.build_id,
            self.settings,
            self.shard_size,
            index=name,
            index_checksum=checksum,
            classes=self.classes,
            labelling=asdict(self.labelling),
            failures=self.failures,
            retired=retired,
            commits=sorted({*self.commits, len(self.table)}),
        )
        disk.publish(workspace.root / layout.MANIFEST, manifest.encode(), workspace.scratch)
        workspace.end(keep={*used, *retired})
        if self.before and self.before.manifest.format_version != layout.FORMAT_VERSION:
            progress.say(
                quiet,
                f"note: The store now has format version {layout.FORMAT_VERSION}, which earlier "
                "releases of framestore cannot open. Its old shards are as they were.",
            )

    def _write_index(self) -> tuple[str, str]:
        """Its name and checksum. The current one is used again if it says the same."""
        workspace, before = self._workspace, self.before
        is_current = before and before.manifest.format_version == layout.FORMAT_VERSION
        if before and is_current and self.table.equals(before.index.all_columns):
            return before.manifest.index, before.manifest.index_checksum
        last = index_number(workspace.committed.manifest.index) if workspace.committed else 0
        name, data = f"index-{last + 1}.parquet", index.encode(self.table)
        # A run that died may have renamed a shard without syncing its folder.
        disk.sync_folder(workspace.root / layout.SHARDS)
        disk.publish(workspace.root / name, data, workspace.scratch)
        return name, digest(data)
