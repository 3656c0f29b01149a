"""The one way to change a store: edit a draft of its index, compare it with the old, commit."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import progress, text
from framestore.common.names import digest
from framestore.common.shapes import Bools, Ints
from framestore.common.text import Problem
from framestore.errors import warn_at_caller
from framestore.format import disk, index, layout
from framestore.format.manifest import Manifest, Settings
from framestore.ingest import changes
from framestore.ingest.changes import EditableRow, Values
from framestore.ingest.options import SHARD_SIZE, BuildOptions, resolve_settings
from framestore.ingest.workspace import Workspace, index_number
from framestore.labels.assign import Labelling
from framestore.sources.found import SECOND

_EARLIER_INDEXES = 3  # For a reader that has read the manifest, and not yet its index.
_ROWS_AT_A_TIME = 1 << 14  # As Python objects.
_VALUES = ["label", "split", "meta"]

# Why something goes, for the warning.
_OVERWRITE = "Overwriting replaces the whole store."
_STORED_AGAIN = "A video that changed, or lost an array's sidecar, is stored as it is now."
_LABEL_FILES = "Label files replace these. --add-labels keeps what is not listed."
_COPY = "A copy takes the labels of SOURCE."
_SIDECARS = "A sidecar changed or went."


class Transaction:
    """A draft of a store: at first the store itself, or an empty one if that is overwritten.

    `table` is the draft's index, and the other attributes make its manifest. Labels, splits and
    meta change through the methods, which say who asks. Their `rows` have the index's columns
    `key`, `label`, `split` and `meta`, with keys that the draft has, once each. Rows that do not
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
        self._causes = {_OVERWRITE} if workspace.overwrite else set()
        self._lossless = self.table if self.before else None  # A draft that needs no comparing.

    def configure(self, options: BuildOptions, defaults: Settings) -> None:
        """Take a command's settings. Those left out are the store's, or its unfinished build's."""
        kept = None if options.overwrite else self._workspace.settings
        self.settings = resolve_settings(options, kept, defaults)
        self.shard_size = options.shard_size or self.shard_size

    def put(self, rows: pa.Table) -> None:
        """Append whole index rows. One whose key is stored takes its place, and its labels."""
        at = pc.index_in(rows["key"], value_set=self.table["key"])
        if len(ids := at.drop_null().to_numpy()):
            old = self.table.take(ids)
            self._set_rows(ids, rows.filter(at.is_valid()).drop_columns(list(changes.COLUMNS)))
            if changes.losses(old, self.table.take(ids)):
                self._causes.add(_STORED_AGAIN)
        new = rows.filter(at.is_null())
        for field in self.table.schema:
            if field.name not in new.column_names:  # A later release's column.
                new = new.append_column(field, pa.nulls(len(new), field.type))
        self.table = pa.concat_tables([self.table, new])
        if self.failures:
            self.set_failures([], tried=rows["key"].to_pylist())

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

    def relabel(self, rows: pa.Table) -> None:
        """Set what label files or folders say. All else goes, but for what sidecars gave."""
        ids = self._ids(rows["key"])
        old = self.table.select(changes.COLUMNS).take(ids)
        has_history = np.asarray(
            pc.or_(old["sidecar_members"].is_valid(), old["updated"].is_valid())
        )
        self._set_rows(ids[~has_history], rows.select(_VALUES).filter(~has_history))
        self._offer(rows.filter(has_history), EditableRow.take_label_files)
        if self.before and (ids < len(self.before.index)).any():
            self._causes.add(_LABEL_FILES)

    def follow_copy(self, rows: pa.Table) -> None:
        """Set what the store that is being copied says. Only a label can go."""
        if self._offer(rows, EditableRow.take_copy):
            self._causes.add(_COPY)

    def update(self, ids: Ints, offered: Mapping[str, pa.Array]) -> dict[str, Bools]:
        """Set a user's columns, so that later builds keep them. A null changes nothing.

        They are named as `Values` are, but a label is a number. Returns where each made a change.
        """
        old = self.table.select([*_VALUES, "updated"]).take(ids)
        changed = {name: np.zeros(len(ids), bool) for name in offered}
        parts = [old[:0]]
        for first in range(0, len(ids), _ROWS_AT_A_TIME):
            rows = slice(first, first + _ROWS_AT_A_TIME)
            batch = changes.EditableBatch(old[rows], self.classes)
            for name, column in offered.items():
                changed[name][rows] = batch.take_update(name, column[rows])
            parts.append(batch.table())
        was_lossless = self.table is self._lossless
        self._set_rows(ids, pa.concat_tables(parts))
        self._lossless = self.table if was_lossless else None
        return changed

    def set_removed(self, ids: Ints, removed: bool) -> None:
        marks = pa.repeat(pa.scalar(removed or None, pa.bool_()), len(ids))
        self._set_rows(ids, pa.table({"removed": marks}))

    def removed_keys(self) -> list[str]:
        return list(self.table["key"].filter(self.table["removed"]).to_pylist())

    def set_sidecars(
        self, found: Mapping[str, Mapping[str, dict[str, Any]]], suffixes: Collection[str]
    ) -> None:
        """Set what the sidecars with these suffixes say now: by key, the members of each."""
        members = list(found.values())
        ids = self._ids(pa.array(list(found), pa.string()))
        if self._edit(ids, lambda at, row: row.take_sidecars(members[at], suffixes)):
            self._causes.add(_SIDECARS)

    def _ids(self, keys: pa.Array | pa.ChunkedArray) -> Ints:
        found = pc.index_in(keys, value_set=self.table["key"])
        assert not found.null_count
        return np.asarray(found, np.int64)

    def _offer(self, rows: pa.Table, take: Callable[[EditableRow, Values], None]) -> bool:
        """Have each video take its row, unless it has just that. Whether one lost something."""
        ids = self._ids(rows["key"])
        old = self.table.select([*_VALUES, "updated"]).take(ids)
        changed = np.asarray(old["updated"].is_valid())
        for name in _VALUES:
            changed = changed | changes.differs(old[name], rows[name])
        offered = rows.select(_VALUES).filter(changed).to_pylist()
        return self._edit(
            ids[changed], lambda at, row: take(row, changes.values_of(offered[at], self.classes))
        )

    def _edit(self, ids: Ints, edit: Callable[[int, EditableRow], None]) -> bool:
        """Call `edit(position in ids, row)` for each. Whether a video lost something."""
        old = self.table.select(changes.COLUMNS).take(ids)
        numbers = {name: number for number, name in enumerate(self.classes)}
        parts, has_lost = [old[:0]], False
        for first in range(0, len(ids), _ROWS_AT_A_TIME):
            edited = []
            for at, cells in enumerate(old.slice(first, _ROWS_AT_A_TIME).to_pylist(), first):
                row = EditableRow(cells, self.classes)
                edit(at, row)
                edited.append(row.columns(numbers))
                has_lost |= row.has_lost
            parts.append(pa.Table.from_pylist(edited, old.schema))
        self._set_rows(ids, pa.concat_tables(parts))
        return has_lost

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

    def losses(self) -> changes.Losses:
        """What the committed videos have, and the draft does not."""
        if self._workspace.committed is None or self.table is self._lossless:
            return {}
        old = self._workspace.committed.index.all_columns
        if self.before:  # Ids never change.
            return changes.losses(old, self.table[: len(old)])
        same_key = pc.index_in(old["key"], value_set=self.table["key"])
        found = changes.losses(old, self.table.take(same_key))
        if back := old["key"].filter(pc.and_(old["removed"], same_key.is_valid())).to_pylist():
            found["the mark of `remove`, and come back"] = back
        return found

    def _warn_of_losses(self) -> None:
        lines = [
            f"{text.count(len(keys), 'video')} will lose {what}: {text.some(map(repr, keys), 3)}."
            for what, keys in self.losses().items()
        ]
        if lines:
            warn_at_caller(" ".join([*lines, *sorted(self._causes)]))

    def _is_unchanged(self) -> bool:
        """Whether a commit would write nothing."""
        if self.before is None:
            return False
        old, rows = self.before.manifest, self.before.index.all_columns
        if old.format_version == layout.FORMAT_VERSION:
            same_rows = self.table.equals(rows) and old.failures == self.failures
        else:  # Bookkeeping alone is no reason to lock earlier releases out of a store.
            seen = index.not_removed(self.table).select(index.SCHEMA.names)
            same_rows = seen.equals(self.before.index.table)
        return bool(
            same_rows
            and (old.shard_size, old.classes) == (self.shard_size, self.classes)
            and old.settings.sidecars == self.settings.sidecars
            and Labelling.from_manifest(old.labelling) == self.labelling
        )

    def commit(self, quiet: bool = False) -> None:
        """Warn of what goes, and publish. Replacing manifest.json is the step that readers see.

        A dry run only warns.
        """
        workspace = self._workspace
        self._warn_of_losses()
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
