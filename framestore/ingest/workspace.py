"""The store's folder during a build: who holds it, what is unfinished, and what may be deleted."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Self

from framestore.common.text import quoted
from framestore.errors import BuildError, StoreError
from framestore.format import disk, layout, manifest, shard
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.snapshot import Snapshot
from framestore.ingest.options import BuildOptions
from framestore.ingest.tasks import BuildPaths
from framestore.storage.local import LocalStorage
from framestore.storage.urls import is_url


@dataclass(frozen=True)
class Journal:
    """Which build is unfinished. Its shards carry its id, and so does the manifest it commits."""

    build_id: str = field(default_factory=lambda: secrets.token_hex(12))
    command: BuildOptions | None = None
    to_decode: Sequence[str] = ()  # The keys that its last run set out to decode.

    @classmethod
    def read(cls, root: Path) -> "Journal | None":
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads((root / layout.JOURNAL).read_bytes())
            command = BuildOptions(**saved["command"]) if saved.get("command") else None
            return cls(saved["build_id"], command, saved.get("to_decode", ()))
        return None

    def encode(self) -> bytes:
        command = self.command and self.command.for_journal()
        return json.dumps(vars(self) | {"command": command}).encode()


class Workspace:
    """The store's folder, locked until it is closed: what it holds, and a scratch folder in it.

    The folder is created if need be. A dry run takes no lock, and writes nothing at all.
    """

    def __init__(self, root: Path, overwrite: bool = False, dry_run: bool = False) -> None:
        if root.exists() and not root.is_dir():
            raise BuildError(
                f"{quoted(root)} is a file, not a store. Give a new or an empty folder."
            )
        self.root, self.overwrite, self.dry_run = root, overwrite, dry_run
        self.scratch = root / f"scratch-{secrets.token_hex(12)}"
        # Plain callbacks, since a generator would also clean up when a forked child collects it.
        with ExitStack() as cleanup:
            if not dry_run:
                _create(root, cleanup)
                _lock(root, cleanup)
            self._read()
            if not dry_run:
                for stale in layout.names(root, layout.SCRATCH_NAME):
                    shutil.rmtree(root / stale, ignore_errors=True)
                self.scratch.mkdir()
                cleanup.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            self.close = cleanup.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self) -> None:
        found = Journal.read(self.root)
        self.committed = _committed(self.root, found, self.overwrite)
        if found and self.committed and found.build_id == self.committed.manifest.build_id:
            found = None
        self._found, self.journal = found, found or Journal()
        self.build_id = self.journal.build_id
        self._shards = _shards(self.root)
        self._indexes = layout.names(self.root, layout.INDEX_NAME)
        self.finished = self._finished()
        if not self.overwrite:
            self._refuse_an_outdated_manifest()

    @property
    def settings(self) -> Settings | None:
        """The store's, or else those of its finished shards."""
        if self.committed:
            return self.committed.manifest.settings
        return next(iter(self.finished), None)

    def all_keys(self) -> Iterator[str]:
        """Of the committed videos and the finished ones."""
        if self.committed:
            yield from self.committed.index.keys.to_pylist()
        yield from (row["key"] for rows in self.finished.values() for row in rows)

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
                    attributes = shard.attributes(storage, name)
                    if attributes["build_id"] == self.build_id:
                        settings = Settings.decode(attributes["settings"])
                        shard.Shard(storage, settings, attributes["rows"][0]).check_metadata()
                        found.setdefault(settings, []).extend(attributes["rows"])
        return found

    def _refuse_an_outdated_manifest(self) -> None:
        """One that was restored from an older copy does not know the shards committed since."""
        if self.committed is None:
            return
        newest = max(self._indexes, key=index_number)
        unknown = set(self._shards) - self.committed_names()
        if newest != self.committed.manifest.index and any(
            _builder(self.root, name) != self.build_id for name in unknown
        ):
            raise StoreError(
                f"The manifest of {quoted(self.root)} is older than {newest}. Restore the newest "
                "manifest, or delete the later indexes to give up the videos that they added."
            )

    def resumed(self, typed: BuildOptions) -> BuildOptions:
        """The command to run: what was typed, with the unfinished build's other options."""
        killed = self.journal.command
        overwrites = (killed and killed.overwrite) or self.finished.keys() - {self.settings}
        if self.committed and overwrites and not typed.overwrite:
            self.refuse("It replaces the whole store, so it needs --overwrite again.")
        clocks = {typed.camera_clock, killed and killed.camera_clock} - {None}
        if self.finished and len(clocks) > 1:
            self.refuse("It has another --camera-clock.")
        if killed and typed.continues(killed, bool(self.finished)):
            return typed.filled_from(killed)
        return typed

    def refuse_if_unfinished(self, why: str) -> None:
        """A commit deletes an unfinished build's shards, so only that build may make one."""
        if self.finished and not self.overwrite:
            self.refuse(why)

    def refuse(self, why: str) -> NoReturn:
        killed, root = self.journal.command, self.root
        again = f": {killed.line(root)}" if killed else " its command again"
        leftover = root / layout.JOURNAL if self.committed else root
        raise BuildError(
            f"{quoted(root)} has an unfinished build. {why}\n"
            f"To give it up, delete {quoted(leftover)}. To finish it, run{again}"
        )

    def paths(self, source: str) -> BuildPaths:
        running = None if self.dry_run else self.scratch.resolve() / "running"
        if running:
            running.touch()
        return BuildPaths(
            None if is_url(source) else Path(source).resolve(), self.root.resolve(), running
        )

    def record(self, command: BuildOptions, to_decode: Sequence[str]) -> None:
        """Note the command before any work, so that a resume knows it however early the kill."""
        self._write(Journal(self.build_id, command.absolute(), to_decode))

    @contextmanager
    def restore_journal_on_error(self) -> Iterator[None]:
        """An error in the block takes back the record, unless this run has finished a shard."""
        try:
            yield
        except Exception:
            if set(_shards(self.root)) <= set(self._shards):
                self._write(self._found)
            raise

    @contextmanager
    def moved_in(self, shards: Collection[Path]) -> Iterator[None]:
        """Move these from the scratch folder into the store, for a commit in the block.

        They are never resumed, so they are deleted if it fails before the manifest is replaced.
        """
        try:
            self._write(self.journal)  # After a kill, it tells whose shards these are.
            (self.root / layout.SHARDS).mkdir(exist_ok=True)
            for folder in shards:
                folder.rename(layout.shard_path(self.root, folder.name))
            yield
        except BaseException:
            if not self._may_have_committed():
                self._sweep({*self._shards, *self._indexes})
                self._write(self._found)
            raise

    def _may_have_committed(self) -> bool:
        if not (self.root / layout.MANIFEST).exists():
            return False
        try:
            return manifest.read(LocalStorage(self.root)).build_id == self.build_id
        except StoreError:
            return True

    def _write(self, journal: Journal | None) -> None:
        if self.dry_run:
            return
        if journal:
            disk.publish(self.root / layout.JOURNAL, journal.encode(), self.scratch)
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


def _create(root: Path, cleanup: ExitStack) -> None:
    for folder in reversed([path for path in (root, *root.parents) if not path.exists()]):
        folder.mkdir(exist_ok=True)
        cleanup.callback(_remove_if_empty, folder)
        disk.sync_folder(folder.parent)


def _lock(root: Path, cleanup: ExitStack) -> None:
    """The system releases the lock when its holder dies, so the file alone means nothing."""
    path = root / layout.LOCK
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    cleanup.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between our opening and locking it.
        held = os.path.samestat(os.fstat(descriptor), path.stat())
    except (BlockingIOError, FileNotFoundError):
        held = False
    if not held:
        raise BuildError(
            f"Another build is running in {quoted(root)} and holds its lock. "
            "Wait for it to end, or stop it."
        )
    cleanup.callback(path.unlink, missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
