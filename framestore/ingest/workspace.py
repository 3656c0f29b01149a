"""The store's folder during a build: who holds it, what is unfinished, and what may be deleted."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from framestore.errors import BuildError, StoreError
from framestore.format import disk, layout, manifest, shard
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.snapshot import Snapshot
from framestore.text import quoted


class Workspace:
    """What a build finds in the store's folder, and the scratch folder that it works in."""

    def __init__(self, root: Path, overwrite: bool) -> None:
        self.root = root
        self.scratch = root / f"scratch-{secrets.token_hex(12)}"
        self.committed = _committed(root, overwrite)
        self.build_id = secrets.token_hex(12)
        self.label_flags: list[str] = []  # Of the unfinished build.
        with suppress(OSError, ValueError, KeyError, TypeError):
            journal = json.loads((root / layout.JOURNAL).read_bytes())
            if not self.committed or journal["build_id"] != self.committed.manifest.build_id:
                self.build_id, self.label_flags = journal["build_id"], journal["label_flags"]

    def committed_names(self) -> set[str]:
        """The indexes and shards that the store's readers may need, now or from earlier."""
        if self.committed is None:
            return set()
        current = self.committed.manifest
        return {current.index, *current.retired, *self.committed.index.shard_names}

    def finished(self) -> dict[Settings, list[Row]]:
        """The rows of the shards that earlier runs of this build finished, by their settings."""
        found: dict[Settings, list[Row]] = {}
        committed = self.committed_names()
        for name in layout.names(self.root / layout.SHARDS, layout.SHARD_NAME):
            if name not in committed:
                with suppress(StoreError, KeyError, TypeError):  # A damaged one is done again.
                    said = shard.attributes(layout.shard_path(self.root, name))
                    if said["build_id"] == self.build_id:
                        settings = Settings(**said["settings"])
                        shard.load(layout.shard_path(self.root, name), settings.coder)
                        found.setdefault(settings, []).extend(said["rows"])
        return found

    def begin(self, keep: Collection[str], label_flags: list[str]) -> None:
        """Record the build's id, and delete the unfinished shards that it cannot use."""
        (self.root / layout.SHARDS).mkdir(exist_ok=True)
        journal = json.dumps({"build_id": self.build_id, "label_flags": label_flags}).encode()
        disk.publish(self.root / layout.JOURNAL, journal, self.scratch)
        self.sweep({*keep, *self.committed_names()})

    def end(self, keep: Collection[str]) -> None:
        self.sweep(keep)
        (self.root / layout.JOURNAL).unlink(missing_ok=True)

    def abandon(self) -> None:
        """After a refusal: forget the build, unless it has finished shards to go on from."""
        if not self.finished():
            (self.root / layout.JOURNAL).unlink(missing_ok=True)
            with suppress(OSError):
                (self.root / layout.SHARDS).rmdir()

    def sweep(self, keep: Collection[str]) -> None:
        for name in layout.names(self.root, layout.INDEX_NAME):
            if name not in keep:
                (self.root / name).unlink()
        for name in layout.names(self.root / layout.SHARDS, layout.SHARD_NAME):
            if name not in keep:
                _delete_shard(layout.shard_path(self.root, name))


def _delete_shard(folder: Path) -> None:
    """By the names that a shard has, so that a file which someone put beside them survives."""
    if folder.is_symlink() or not folder.is_dir():
        return
    (folder / layout.METADATA).unlink(missing_ok=True)
    for array, chunk in layout.CHUNKS.items():
        if not (folder / array).is_symlink():
            (folder / chunk).unlink(missing_ok=True)
            (folder / array / layout.METADATA).unlink(missing_ok=True)
    for emptied in (*(folder / array for array in layout.CHUNKS), folder):
        with suppress(OSError):
            emptied.rmdir()


def _committed(root: Path, overwrite: bool) -> Snapshot | None:
    """The store in `root`, if there is one that opens. Refuses a folder that is not ours."""
    names = set(os.listdir(root)) if root.exists() else set()
    indexed = layout.SHARDS in names and any(map(layout.INDEX_NAME.fullmatch, names))
    if layout.MANIFEST in names or (indexed and layout.JOURNAL not in names):
        try:
            return Snapshot(root)
        except manifest.NewerFormatError:
            raise
        except StoreError as error:
            if indexed or _has_shards(root):
                if overwrite:
                    return None
                if layout.MANIFEST in names:
                    raise
                raise StoreError(
                    f"{quoted(root)} has lost its manifest. {manifest.RESTORE}"
                ) from error
    elif layout.JOURNAL in names:
        return None
    for name in sorted(names - {layout.LOCK, "lost+found"}):
        empty = name == layout.SHARDS and not os.listdir(root / name)
        if not (empty or name.startswith(".") or layout.SCRATCH_NAME.fullmatch(name)):
            raise BuildError(
                f"{quoted(root)} is not a store, and holds other files, such as {name!r}. "
                "Build into a new or an empty folder."
            )
    return None


def _has_shards(root: Path) -> bool:
    return bool(layout.names(root / layout.SHARDS, layout.SHARD_NAME))


@contextmanager
def _lock(root: Path) -> Iterator[None]:
    """The system releases the lock when its holder dies, so the file alone means nothing."""
    path = root / layout.LOCK
    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            held = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            held = False
        if not held:
            raise BuildError(
                f"Another build is running in {quoted(root)} and holds its lock. "
                "Wait for it to end, or stop it."
            )
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def claim(root: Path, overwrite: bool, dry_run: bool) -> Iterator[Workspace]:
    """Lock the store, creating its folder if need be. A dry run writes nothing at all."""
    if root.exists() and not root.is_dir():
        raise BuildError(f"{quoted(root)} is a file, not a store. Give a new or an empty folder.")
    if dry_run:
        yield Workspace(root, overwrite)
        return
    with ExitStack() as stack:
        for folder in reversed([p for p in (root, *root.parents) if not p.exists()]):
            folder.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, folder)
            disk.sync_folder(folder.parent)
        stack.enter_context(_lock(root))
        workspace = Workspace(root, overwrite)
        for stale in layout.names(root, layout.SCRATCH_NAME):
            shutil.rmtree(root / stale, ignore_errors=True)
        workspace.scratch.mkdir()
        stack.callback(shutil.rmtree, workspace.scratch, ignore_errors=True)
        yield workspace


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
