"""`framestore.remove` and `framestore.update`, which change a store's index and no shard."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import checks, text
from framestore.common.shapes import Ints
from framestore.errors import BuildError, InputError, OptionError, warn_at_caller
from framestore.format import manifest
from framestore.format.index import Index
from framestore.format.snapshot import Snapshot
from framestore.ingest.transaction import Transaction
from framestore.ingest.workspace import Workspace
from framestore.labels import corrections
from framestore.labels.files import Location
from framestore.storage.local import LocalStorage
from framestore.storage.locations import local_path
from framestore.store.annotate import key_finder
from framestore.store.framestore import listed

_ON_A_DISK = "Change a copy on a disk, then upload its new index, and manifest.json last."


@dataclass
class ChangeReport:
    """What `remove` or `update` did, or would do in a dry run. It prints as the summary."""

    store: str
    dry_run: bool
    action: str  # "removed", "restored" or "updated".
    changed: list[str]  # Keys.
    unchanged: int  # Videos that were named, and were already as asked.
    videos: int  # That the store holds afterwards.
    columns: dict[str, int] = field(default_factory=dict)  # How many videos each one changed.
    new_classes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        verb = f"Dry run: would have {self.action}" if self.dry_run else self.action.capitalize()
        keys = f": {text.some(map(repr, self.changed))}" if self.changed else ""
        lines = [f"{verb} {text.count(len(self.changed), 'video')}{keys}."]
        if self.unchanged:
            lines.append(f"{text.count(self.unchanged, 'video')} needed no change.")
        if self.columns:
            lines.append(f"Set: {text.tally(self.columns, 20)}")
        if self.new_classes:
            lines.append(f"New classes: {text.some(map(text.printable, self.new_classes))}")
        holds = "would hold" if self.dry_run else "holds"
        lines.append(f"{text.quoted(self.store)} {holds} {text.count(self.videos, 'video')}.")
        return "\n".join(lines)


def remove(
    store: Location,
    keys: str | Iterable[str] | None = None,
    *,
    from_file: Location | None = None,
    undo: bool = False,
    dry_run: bool = False,
) -> ChangeReport:
    """Take videos out of a store. This is `framestore remove`.

    A removed video is in no selection, count or sample, and later builds leave it out. Other
    videos keep their ids. Its bytes stay until the store is copied, after which there is no undo.

    Args:
        store: The store's folder.
        keys: A key, or a list or column of them. Each is a whole key, and never a pattern. One
            that the store lacks is refused, and then nothing is removed.
        from_file: A list or table of more videos, each named by its key, the key's end, or a path
            that ends in the key.
        undo: Bring these videos back.
        dry_run: Write nothing.

    Returns:
        A report that prints as the summary. Its `changed` lists the keys.

    Example:
        >>> fs.remove("videos.store", ["cats/a.mp4"]).changed
        ['cats/a.mp4']
        >>> "cats/a.mp4" in fs.FrameStore("videos.store")
        False
        >>> fs.remove("videos.store", "cats/a.mp4", undo=True).changed
        ['cats/a.mp4']
    """
    if keys is None and from_file is None:
        raise OptionError("No video is named. Give keys, or a file of them with --from.")
    if isinstance(keys, os.PathLike):
        raise OptionError(f"Pass {text.quoted(keys)} as a str if it is a key, or as from_file=.")
    removing = not checks.flag("undo", undo)
    with _transaction(store, dry_run) as (transaction, snapshot):
        index = snapshot.index
        named = np.zeros(len(index), bool)
        named[_ids(index, [] if keys is None else listed(keys))] = True
        if from_file is not None:
            path = Path(local_path("--from", from_file, "Download it first."))
            named[corrections.listed_videos(path, key_finder(snapshot, strict=True))] = True
        left = int(np.count_nonzero(~np.where(named, removing, index.removed)))
        if not left:
            raise InputError(
                f"That would remove every video of {text.quoted(store)}, and a store needs one. "
                "Keep one, or delete the folder."
            )
        ids = np.flatnonzero(named & (index.removed != removing))
        changed = index.keys.take(ids).to_pylist()
        if not index.frames[ids].all():
            key = changed[int(index.frames[ids].argmin())]
            raise InputError(
                f"{key!r} was removed before this store was copied, so its frames are not here. "
                "Undo that in the first store, and copy that into a new one."
            )
        transaction.set_removed(ids, removing)
        gone = set(changed) if transaction.failures else ()
        transaction.failures = [p for p in transaction.failures if p["key"] not in gone]
        transaction.commit()
    action, unchanged = "removed" if removing else "restored", int(named.sum()) - len(ids)
    return ChangeReport(str(store), dry_run, action, changed, unchanged, left)


def update(
    store: Location, table: Any, *, video: str | None = None, dry_run: bool = False
) -> ChangeReport:
    """Set labels, splits and meta from a table. This is `framestore update`.

    The columns `label` and `split` set those, and new classes go at the end. Other columns join
    `video.meta`. A blank cell changes nothing, and a member keeps the type that other videos have.
    Later builds keep what it sets, unless a label file sets it, or `replace` takes it from a
    changed sidecar or a source store.

    Args:
        store: The store's folder.
        table: As for `FrameStore.annotate`, with one row for a video. Rows with no video in the
            store are left out with a warning.
        video: The column that names the video. By default it is guessed, as in label files.
        dry_run: Write nothing.

    Returns:
        A report that prints as the summary. Its `changed` lists the keys.

    Example:
        >>> fs.update("videos.store", [{"video": "cats/a.mp4", "sharpness": 0.75}]).changed
        ['cats/a.mp4']
        >>> fs.FrameStore("videos.store")["cats/a.mp4"].meta["sharpness"]
        0.75
    """
    if not isinstance(video, str | None):
        raise OptionError(f"video must be the name of a column; got {video!r:.80}.")
    with _transaction(store, dry_run) as (transaction, snapshot):
        known = transaction.classes
        meta, finder = transaction.table["meta"], key_finder(snapshot, strict=True)
        rows = corrections.read(table, finder, video, known, transaction.labelling, meta)
        for warning in rows.warnings:
            warn_at_caller(warning)
        transaction.classes = rows.classes
        transaction.labelling = replace(transaction.labelling, numbered=rows.numbered)
        where = {name: transaction.update(rows.ids, name, new) for name, new in rows.values.items()}
        changed = transaction.set_members(rows.ids, rows.meta)
        where |= {f"meta.{name}": changed[name] for name in changed}
        transaction.commit()
    index, ids = snapshot.index, rows.ids[np.any(list(where.values()), axis=0)]
    return ChangeReport(
        str(store),
        dry_run,
        "updated",
        index.keys.take(ids).to_pylist(),
        len(rows.ids) - len(ids),
        int(np.count_nonzero(~index.removed)),
        {name: int(changed.sum()) for name, changed in where.items()},
        rows.classes[len(known) :],
    )


@contextmanager
def _transaction(store: Location, dry_run: bool) -> Iterator[tuple[Transaction, Snapshot]]:
    if not isinstance(store, str | os.PathLike):
        raise OptionError(f"store must be the store's path; got {store!r:.80}.")
    root = Path(local_path("STORE", store, _ON_A_DISK))
    manifest.read(LocalStorage(root))  # A Workspace would make a new store.
    try:
        with Workspace(root, dry_run=checks.flag("dry_run", dry_run)) as workspace:
            workspace.refuse_if_unfinished("Its videos cannot be removed or updated until it ends.")
            assert workspace.committed
            yield Transaction(workspace), workspace.committed
    except OSError as error:
        raise BuildError(
            f"Cannot change {text.quoted(store)}: {error.strerror or error}. Mend that, and run "
            "the same command again."
        ) from error


def _ids(index: Index, keys: list[Any]) -> Ints:
    for key in keys:
        if not isinstance(key, str):
            raise OptionError(
                f"A key is text; got {key!r:.80}. For a selection, pass its table['key']; for an "
                "id, store.by_id(id).key; and for a file of keys, from_file=."
            )
    wanted = pa.array(map(text.as_key, keys), pa.string())
    # The few that are wanted make the hash table, and not the store's many.
    is_wanted = pc.is_in(index.keys, value_set=wanted)
    # Those spelled otherwise are looked up one by one, which also refuses the unknown ones.
    others = wanted.filter(pc.invert(pc.is_in(wanted, value_set=index.keys.filter(is_wanted))))
    respelled = np.array([index.id_of(key) for key in others.to_pylist()], np.int64)
    return np.concatenate([np.flatnonzero(is_wanted), respelled])
