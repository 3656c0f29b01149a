"""The store's folder during a build: who holds it, what is unfinished, and what may be deleted."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from framestore.common.text import quoted
from framestore.errors import BuildError, StoreError
from framestore.format import disk, layout, manifest, shard
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.snapshot import Snapshot
from framestore.ingest.options import Command
from framestore.ingest.tasks import Site
from framestore.storage.local import LocalStorage
from framestore.storage.urls import is_url


@dataclass(frozen=True)
class Journal:
    """Which build is unfinished. Its shards carry its id, and so does the manifest it commits."""

    build_id: str = field(default_factory=lambda: secrets.token_hex(12))
    command: Command | None = None
    label_flags: Sequence[str] = ()  # All that version 0.1 noted of its command.
    to_decode: Sequence[str] = ()  # The keys that its last run set out to decode.

    @classmethod
    def read(cls, root: Path) -> "Journal | None":
        with suppress(OSError, ValueError, KeyError, TypeError):
            said = json.loads((root / layout.JOURNAL).read_bytes())
            command = Command(**said["command"]) if said.get("command") else None
            return cls(said["build_id"], command, said["label_flags"], said.get("to_decode", ()))
        return None


class Workspace:
    """What a build finds in the store's folder, and the scratch folder that it works in."""

    def __init__(self, root: Path, overwrite: bool, dry_run: bool) -> None:
        self.root, self._dry_run = root, dry_run
        self.scratch = root / f"scratch-{secrets.token_hex(12)}"
        found = Journal.read(root)
        self.committed = _committed(root, found, overwrite)
        if found and self.committed and found.build_id == self.committed.manifest.build_id:
            found = None
        self._found, self.journal = found, found or Journal()
        self.build_id = self.journal.build_id
        self._shards = _shards(root)
        self.finished = self._finished()
        if not overwrite:
            self._refuse_an_outdated_manifest()

    def committed_names(self) -> set[str]:
        """The indexes and shards that the store's readers may need, now or from earlier."""
        if self.committed is None:
            return set()
        current = self.committed.manifest
        return {current.index, *current.retired, *self.committed.index.shard_names}

    def _finished(self) -> dict[Settings, list[Row]]:
        """The rows of the shards that earlier runs of this build finished, by their settings."""
        found: dict[Settings, list[Row]] = {}
        committed, storage = self.committed_names(), LocalStorage(self.root)
        for name in self._shards:
            if name not in committed:
                with suppress(StoreError, KeyError, TypeError):  # A damaged one is done again.
                    said = shard.attributes(storage, name)
                    if said["build_id"] == self.build_id:
                        settings = Settings(**said["settings"])
                        shard.Shard(storage, settings, said["rows"][0]).check_metadata()
                        found.setdefault(settings, []).extend(said["rows"])
        return found

    def _refuse_an_outdated_manifest(self) -> None:
        """One that was restored from an older copy does not know the shards committed since."""
        if self.committed is None:
            return
        newest = max(layout.names(self.root, layout.INDEX_NAME), key=index_number)
        unknown = set(self._shards) - self.committed_names()
        if newest != self.committed.manifest.index and any(
            _builder(self.root, name) != self.build_id for name in unknown
        ):
            raise StoreError(
                f"The manifest of {quoted(self.root)} is older than {newest}. Restore the newest "
                "manifest, or delete the later indexes to give up the videos that they added."
            )

    def site(self, source: str) -> Site:
        running = None if self._dry_run else self.scratch.resolve() / "running"
        if running:
            running.touch()
        return Site(
            None if is_url(source) else Path(source).resolve(), self.root.resolve(), running
        )

    def record(self, command: Command, to_decode: Sequence[str]) -> None:
        """Note the command before any work, so that a resume knows it however early the kill."""
        self._write(Journal(self.build_id, command.absolute(), to_decode=to_decode))

    @contextmanager
    def forgotten_if_refused(self) -> Iterator[None]:
        """An error in the block takes back the record, unless this run has finished a shard."""
        try:
            yield
        except Exception:
            if set(_shards(self.root)) <= set(self._shards):
                self._write(self._found)
            raise

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """For work that is never resumed: what the block has not committed is deleted."""
        self._write(Journal(self.build_id))
        self.begin(keep=())
        try:
            yield
        finally:
            with suppress(StoreError):  # It is being overwritten for being damaged.
                self.committed = _committed(self.root, self.journal, overwrite=False)
                self.end(keep=self.committed_names())

    def _write(self, journal: Journal | None) -> None:
        if self._dry_run:
            return
        if journal:
            data = json.dumps(asdict(journal)).encode()
            disk.publish(self.root / layout.JOURNAL, data, self.scratch)
        else:
            (self.root / layout.JOURNAL).unlink(missing_ok=True)
            _remove_if_empty(self.root / layout.SHARDS)

    def begin(self, keep: Collection[str]) -> None:
        """Delete the unfinished shards but these."""
        (self.root / layout.SHARDS).mkdir(exist_ok=True)
        self._sweep({*keep, *self.committed_names()})

    def end(self, keep: Collection[str]) -> None:
        self._sweep(keep)
        self._write(None)

    def _sweep(self, keep: Collection[str]) -> None:
        for name in layout.names(self.root, layout.INDEX_NAME):
            if name not in keep:
                (self.root / name).unlink()
        for name in _shards(self.root):
            if name not in keep:
                _delete_shard(layout.shard_path(self.root, name))


def _delete_shard(folder: Path) -> None:
    """By the names that a shard has, so that a file which someone put beside them survives."""
    for inner, _, files in () if folder.is_symlink() else os.walk(folder, topdown=False):
        for name in filter(layout.FILE_NAME.fullmatch, files):
            Path(inner, name).unlink()
        _remove_if_empty(Path(inner))


def _committed(root: Path, journal: Journal | None, overwrite: bool) -> Snapshot | None:
    """The store in `root`, if there is one that opens. Refuses a folder that is not ours."""
    names = set(os.listdir(root)) if root.exists() else set()
    indexed = layout.SHARDS in names and any(map(layout.INDEX_NAME.fullmatch, names))
    if layout.MANIFEST in names:
        try:
            return Snapshot(LocalStorage(root))
        except manifest.NewerFormatError:
            raise
        except StoreError:
            if indexed or _shards(root):
                if overwrite:
                    return None
                raise
    elif indexed or layout.JOURNAL in names:
        # A first build that was killed as it committed leaves an index too, but only its shards.
        builders = {_builder(root, name) for name in _shards(root)}
        if not indexed:
            builders.discard(None)  # A damaged shard of a first build is done again.
        if overwrite or (builders <= {journal.build_id} if journal else not (builders or indexed)):
            return None
        raise StoreError(f"{quoted(root)} has lost its manifest. {manifest.RESTORE}")
    for name in sorted(names - {layout.LOCK, "lost+found"}):
        empty = name == layout.SHARDS and not os.listdir(root / name)
        if not (empty or name.startswith(".") or layout.SCRATCH_NAME.fullmatch(name)):
            raise BuildError(
                f"{quoted(root)} is not a store, and holds other files, such as {name!r}. "
                "Build into a new or an empty folder."
            )
    return None


def index_number(name: str) -> int:
    return int(layout.INDEX_NAME.sub(r"\1", name))


def _shards(root: Path) -> list[str]:
    return layout.names(root / layout.SHARDS, layout.SHARD_NAME)


def _builder(root: Path, name: str) -> str | None:
    """The id of the build that wrote a shard, if that can be read."""
    with suppress(StoreError, KeyError, TypeError):
        return str(shard.attributes(LocalStorage(root), name)["build_id"])
    return None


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
        yield Workspace(root, overwrite, dry_run)
        return
    with ExitStack() as stack:
        for folder in reversed([p for p in (root, *root.parents) if not p.exists()]):
            folder.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, folder)
            disk.sync_folder(folder.parent)
        stack.enter_context(_lock(root))
        workspace = Workspace(root, overwrite, dry_run)
        for stale in layout.names(root, layout.SCRATCH_NAME):
            shutil.rmtree(root / stale, ignore_errors=True)
        workspace.scratch.mkdir()
        stack.callback(shutil.rmtree, workspace.scratch, ignore_errors=True)
        yield workspace


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
