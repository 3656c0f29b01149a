"""`framestore.Writer`: a store from frames that a program makes."""

import json
import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from framestore.common import checks, cores, text
from framestore.common.text import quoted
from framestore.errors import BadVideoError, BuildError, FrameStoreWarning, InputError, OptionError
from framestore.format.index import Row
from framestore.format.writer import Chunk
from framestore.ingest import options, tasks
from framestore.ingest.pending import OpenShard, PendingVideos
from framestore.labels import files
from framestore.labels.files import Location
from framestore.sources import from_arrays
from framestore.sources.source import ProbedVideo
from framestore.storage.locations import local_path

_INTERRUPTED = "A commit interrupted this video, so it is not stored. Add it again."
_LOST = "The videos since the last commit are lost. Add them again, with a new Writer."


class WriteError(BuildError, OSError):
    """The system refused a Writer's write, as when the disk is full."""


class WriterState(Enum):
    READY = auto()
    ADDING = auto()  # A signal handler's `commit` saves the whole videos, and stops this one.
    SAVING = auto()  # A shard or the index is being finished, which nothing may interrupt.
    LOST = auto()  # Saving failed in `add`, whose error a caller may skip. `commit` must say so.
    FAILED = auto()  # A commit raised. So do later ones, until videos are added again.
    ENDED = auto()  # Its block has been left.
    ABANDONED = auto()  # Its block has been left, and videos that were not committed are gone.


_OUT_OF_BLOCK = (WriterState.ENDED, WriterState.ABANDONED)


class Writer:
    """Writes videos that a program makes, such as a simulator's episodes, into a store.

    It is a context manager, and leaving the block commits. After an exception or a kill, the last
    commit stands. A store that exists is added to, with its own settings. Threads may share a
    Writer; processes may not.

    Args:
        store: A new or empty folder on a disk, or a store to add to.
        size: As in `build`. By default, frames keep their size, or get the existing store's.
        fit, codec, quality, crf, group, shard_size: As in `build`.
        overwrite: Replace the whole store, with all its videos, at the first commit.

    Example:
        >>> import numpy as np
        >>> frames, actions = np.zeros((8, 48, 64, 3), np.uint8), np.ones((8, 2), np.float32)
        >>> with fs.Writer("runs.store", overwrite=True) as writer:
        ...     writer.add("run/0", frames, fps=10, label="won", arrays={"action": actions})
        >>> fs.FrameStore("runs.store")["run/0"].arrays["action"].shape
        (8, 2)
    """

    def __init__(
        self,
        store: Location,
        *,
        size: int | str = "native",
        fit: str | None = None,
        codec: str | None = None,
        quality: int | None = None,
        crf: int | None = None,
        group: int | None = None,
        shard_size: int | str | None = None,
        overwrite: bool = False,
    ) -> None:
        self._root = Path(local_path("store", store)).absolute()
        self._options = options.checked(
            size=None if size == "native" else size,
            fit=fit,
            codec=codec,
            quality=quality,
            crf=crf,
            group=group,
            shard_size=shard_size,
            overwrite=checks.flag("overwrite", overwrite),
        )
        self._owner, self._lock = os.getpid(), threading.RLock()
        self._state, self._in_block = WriterState.READY, False
        self._pending: PendingVideos | None = None  # While it holds the store's lock.
        self._open()

    def __enter__(self) -> Self:
        self._in_block = True
        if self._state in _OUT_OF_BLOCK:
            self._state = WriterState.READY
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if os.getpid() != self._owner:  # A forked child that exits leaves through the block too.
            return
        with self._lock:
            self._in_block = False
            try:
                if kind is None:
                    self._commit()
            finally:
                all_saved = self._state is WriterState.READY and not self._pending
                self._close()
                self._state = WriterState.ENDED if all_saved else WriterState.ABANDONED

    def add(
        self,
        key: str,
        frames: ArrayLike | Iterable[ArrayLike] | Mapping[str, ArrayLike | Iterable[ArrayLike]],
        *,
        fps: float | None = None,
        times: ArrayLike | None = None,
        label: str | int | None = None,
        split: str | None = None,
        meta: Mapping[str, Any] | None = None,
        arrays: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Add one video. If that raises, nothing of it is kept, and the Writer stays usable.

        Args:
            key: Its name, which the store must not have yet. It makes no class and no split.
            frames: uint8 RGB (T, H, W, 3); or an iterable of (H, W, 3), not held in memory.
                Or a dict of those by camera, of one length, which are asked for a frame in turn.
            fps: Frames a second.
            times: Or (T,): each frame's seconds. They are stored from 0.
            label: A class's name, or its number. New names are numbered, sorted, at each commit.
            split: Such as "train".
            meta: What JSON can hold, and NumPy's numbers and arrays, by name.
            arrays: By name: (T, ...) of numbers or booleans, a row for each frame; or T strings.

        Example:
            >>> import numpy as np
            >>> fading = (np.full((48, 64, 3), shade, np.uint8) for shade in (200, 100, 0))
            >>> with fs.Writer("fades.store", overwrite=True) as writer:
            ...     writer.add("fade", fading, times=[0, 0.1, 0.5], meta={"seed": 7})
            >>> fs.FrameStore("fades.store")[0].times.tolist()
            [0.0, 0.1, 0.5]
        """
        self._check_owner()
        if (fps is None) == (times is None):
            raise OptionError("add needs fps or times. Give one of them.")
        rate = None if fps is None else checks.rate("fps", fps)
        row: Row = {
            "key": _text("key", key),
            "label": _label(label),
            "split": None if split is None else _text("split", split).lower(),
            "meta": _meta({} if meta is None else meta),
        }
        with self._lock:
            self._check_can_add()
            state_after = self._state
            try:
                self._state = WriterState.ADDING
                pending = self._open()
                row = pending.checked(row)
                beside = {} if arrays is None else arrays
                probed = from_arrays.probe(
                    frames, rate, times, beside, pending.settings, pending.camera_order
                )
                shard, written = self._write(pending, probed)
                with self._saving(WriterState.LOST):
                    if self._pending is pending:
                        pending.keep(shard, row | written, probed.info.cameras)
                        pending.finish_full_shards()
                        state_after = WriterState.READY
                        return
                raise BuildError(_INTERRUPTED)
            except BadVideoError as error:
                raise InputError(f"Cannot add {key!r}: {error}.") from None
            finally:
                if self._state is WriterState.ADDING:
                    self._state = state_after

    def commit(self) -> None:
        """Make all that was added visible and safe. With nothing added, nothing is written.

        Each commit ends the open shards and writes the index anew, so commit now and then.
        From a signal handler it saves the whole videos, and an `add` under way then raises; or,
        if the Writer is itself saving at that moment, it refuses.

        Example:
            >>> import numpy as np
            >>> with fs.Writer("saved.store", overwrite=True) as writer:
            ...     writer.add("first", np.zeros((2, 48, 64, 3), np.uint8), fps=10)
            ...     writer.commit()
            ...     len(fs.FrameStore("saved.store"))
            1
        """
        self._check_owner()
        with self._lock:
            self._commit()

    def _commit(self) -> None:
        if self._state is WriterState.SAVING:
            raise BuildError("This Writer is saving already. Commit when that call has returned.")
        if self._state is WriterState.ABANDONED:
            raise BuildError(f"An error ended this Writer's block. {_LOST}")
        if self._state in (WriterState.LOST, WriterState.FAILED):
            self._state = WriterState.FAILED
            raise BuildError(f"An earlier write to {quoted(self._root)} failed. {_LOST}")
        if self._pending:  # It has videos.
            with self._saving(WriterState.FAILED):
                self._pending.commit()
                self._options = replace(self._options, overwrite=False)
                self._close()
            if self._in_block:  # So that no one else takes the store meanwhile.
                self._open()
        elif self._state is WriterState.READY and not self._in_block:
            self._close()

    def _check_owner(self) -> None:
        if os.getpid() != self._owner:
            raise BuildError(
                "This Writer belongs to the process that made it. Send the frames to that process, "
                "or give each process a store of its own, and merge them with build."
            )

    def _check_can_add(self) -> None:
        if self._state in _OUT_OF_BLOCK:
            raise BuildError("This Writer's block has ended. Add inside it, or make a new Writer.")
        if self._state in (WriterState.ADDING, WriterState.SAVING):
            raise BuildError("This Writer is inside add or commit. Add when that has returned.")
        if self._state is WriterState.LOST:
            raise BuildError(f"An earlier write to {quoted(self._root)} failed. {_LOST}")

    def _open(self) -> PendingVideos:
        if self._pending is None:
            try:
                self._pending = PendingVideos(self._root, self._options)
            except OSError as error:
                raise self._write_error(error, "Its last commit stands.") from error
            self._finalizer = weakref.finalize(
                self, _abandon, self._pending, self._root, self._owner
            )
        return self._pending

    def _close(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            self._finalizer.detach()
            pending.close()

    def _write(self, pending: PendingVideos, probed: ProbedVideo) -> tuple[OpenShard, Row]:
        """Append a video to a shard. An error from the caller's own frames passes as it is."""
        callers_errors = []

        def watched(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
            try:
                yield from chunks
            except OSError as error:
                callers_errors.append(error)
                raise

        try:
            shard = pending.shard_for(probed.info)
            return shard, tasks.write_video(
                shard.out, probed, cores.available(), lambda: None, watched
            )
        except Exception as error:
            if self._pending is not pending:
                raise BuildError(_INTERRUPTED) from error
            if isinstance(error, OSError) and error not in callers_errors:
                raise self._write_error(error, "This video is not stored.") from error
            raise

    @contextmanager
    def _saving(self, if_it_fails: WriterState) -> Iterator[None]:
        before, self._state = self._state, WriterState.SAVING
        try:
            yield
        except BaseException as error:
            self._close()
            self._state = if_it_fails
            if isinstance(error, OSError):
                raise self._write_error(error, _LOST) from error
            raise
        else:
            self._state = before

    def _write_error(self, cause: OSError, consequence: str) -> WriteError:
        error = WriteError(
            f"Cannot write to {quoted(self._root)}: {cause.strerror or cause}. {consequence}"
        )
        error.errno = cause.errno
        return error


def _abandon(pending: PendingVideos, root: Path, owner: int) -> None:
    """For a Writer that is collected, or whose program ends, while it holds the store."""
    if os.getpid() == owner:
        pending.close()
        if pending:
            warnings.warn(
                f"A Writer of {quoted(root)} ended with {text.count(len(pending), 'video')} not "
                "committed, and so not stored. Use it in a `with` block, or call commit().",
                FrameStoreWarning,
                stacklevel=1,
            )


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise OptionError(f"{name} must be text, and not empty; got {value!r:.60}.")
    return str(files.utf8(value, f"A video has the {name}"))


def _label(label: Any) -> str | int | None:
    if isinstance(label, str):
        return files.class_name(_text("label", label))
    return None if label is None else checks.integer("label, unless a name,", label, 0)


def _meta(meta: Any) -> str | None:
    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise TypeError(f"it has a {type(value).__name__}")
        return value.tolist()

    try:
        if not isinstance(meta, Mapping) or not all(isinstance(name, str) for name in meta):
            raise TypeError(f"got {meta!r:.60}")
        return json.dumps(dict(meta), default=plain) if meta else None
    except (TypeError, ValueError, RecursionError) as error:
        raise OptionError(f"meta must be a dict of names that JSON can hold; {error}.") from None
