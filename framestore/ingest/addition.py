"""What a Writer adds to a store between two commits."""

import secrets
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import cores, text
from framestore.errors import BuildError
from framestore.format import index, layout
from framestore.format.index import Row
from framestore.format.manifest import Manifest, Settings
from framestore.format.writer import ShardWriter
from framestore.ingest import options, packing, resume, tasks, workspace
from framestore.ingest.commit import commit
from framestore.labels.assign import Labelling
from framestore.labels.classes import MAX_LABEL, number_labels
from framestore.sources.source import BadVideoError, ProbedVideo

# These bound the open files, and the rows that are Python objects at a time.
_MOST_OPEN, _MOST_IN_A_SHARD = 16, 1024


class _Filling(NamedTuple):
    out: ShardWriter
    rows: list[Row]


class Addition:
    """It holds the store's lock until it is closed."""

    def __init__(self, root: Path, command: options.Command, overwrite: bool) -> None:
        with ExitStack() as stack:
            self._space = space = stack.enter_context(workspace.claim(root, overwrite, False))
            if space.finished and not overwrite:
                resume.refuse("A Writer cannot add to it.", space)
            self._overwrite, self._before = overwrite, None if overwrite else space.committed
            manifest = self._before.manifest if self._before else None
            self.settings = options.settle(
                command, manifest.settings if manifest else None, Settings(size="native")
            )
            self._draft = Manifest(
                space.build_id,
                self.settings,
                command.shard_size or (manifest.shard_size if manifest else options.SHARD_SIZE),
                classes=manifest.classes if manifest else [],
                labelling=manifest.labelling if manifest else {},
                failures=manifest.failures if manifest else [],
            )
            self._numbered = bool(self._draft.labelling.get("numbered"))
            keys = self._before.index.keys.to_pylist() if self._before else []
            self._keys = set(map(text.normal, keys))
            self._labels: dict[str, str | int | None] = {}  # Of the new videos, in id order.
            self._has_names = bool(self._draft.classes) and not self._numbered
            self._filling: dict[Hashable, _Filling] = {}
            self._tables: list[pa.Table] = []  # Of the finished shards.
            self._lost: BaseException | None = None
            stack.enter_context(space.on_trial())
            stack.callback(self._abandon)
            self.close = stack.pop_all().close

    def _abandon(self) -> None:
        for out, _ in self._filling.values():
            out.close()

    def add(self, row: Row, footage: ProbedVideo) -> None:
        key, label = row["key"], self._checked(row["label"])
        if text.normal(key) in self._keys:
            raise BadVideoError("the store has that key; choose another, or pass overwrite=True")
        kind, threads = packing.kind(footage.outline), cores.available()
        if kind not in self._filling:
            if len(self._filling) == _MOST_OPEN:
                self._finish(next(iter(self._filling)))
            folder = self._space.scratch / secrets.token_hex(12)
            out = tasks.new_shard(folder, footage.outline, self.settings, threads)
            self._filling[kind] = _Filling(out, [])
        out, rows = self._filling[kind]
        written = tasks.write_video(out, footage, threads, lambda: None)
        rows.append(row | written | {"label": None, "fingerprint": written["checksum"]})
        self._keys.add(text.normal(key))
        self._labels[key] = label
        self._has_names |= isinstance(label, str)
        self._numbered |= isinstance(label, int)
        if len(rows) == _MOST_IN_A_SHARD or out.written >= self._draft.shard_size:
            self._finish(kind)

    def _checked(self, label: str | int | None) -> str | int | None:
        """A store's classes are all names or all bare numbers."""
        classes = self._draft.classes
        if isinstance(label, str) and self._numbered:
            raise BadVideoError(f"its label is {label!r}, and the store's are numbers; give one")
        if isinstance(label, int) and self._has_names:
            if label >= len(classes):
                raise BadVideoError(f"the store has no class {label} yet; give its name")
            return classes[label]
        if isinstance(label, int) and label >= MAX_LABEL:
            raise BadVideoError(f"its label must be below {MAX_LABEL:,}; got {label}")
        return label

    def _finish(self, kind: Hashable) -> None:
        out, rows = self._filling.pop(kind)
        final = layout.shard_path(self._space.root, secrets.token_hex(12))
        try:
            if rows:
                # With no settings among its attributes, no build takes it for its own.
                about = {"build_id": self._space.build_id}
                self._tables.append(index.to_table(out.finish(final, rows, about)))
        except BaseException as error:
            self._lost = error
            raise
        finally:
            out.close()

    def commit(self) -> bool:
        """Whether there was anything to commit."""
        if self._lost:
            raise BuildError(
                f"A shard could not be written ({self._lost!r}), so the videos since the last "
                "commit are lost. Add them again."
            )
        if not self._labels:
            return False
        for kind in list(self._filling):
            self._finish(kind)
        labelling, classes = Labelling(**self._draft.labelling), self._draft.classes
        classes, labels = number_labels(list(self._labels.values()), kept=classes)
        new = pa.concat_tables(self._tables)
        new = new.take(pc.index_in(pa.array(self._labels, pa.string()), value_set=new["key"]))
        at = new.schema.get_field_index("label")
        new = new.set_column(at, new.schema.field(at), pa.array(labels, pa.int64()))
        table = pa.concat_tables([self._before.index.table, new]) if self._before else new
        labelling = replace(labelling, numbered=self._numbered)
        draft = replace(self._draft, classes=classes, labelling=asdict(labelling))
        commit(self._space, table, draft, self._overwrite, quiet=False)
        return True
