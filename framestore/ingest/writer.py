"""`framestore.Writer`: a store from frames that a program makes."""

import json
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from framestore.common import checks
from framestore.common.text import quoted
from framestore.errors import BuildError, InputError, OptionError
from framestore.format.index import Row
from framestore.ingest import options
from framestore.ingest.addition import Addition
from framestore.labels import files
from framestore.labels.files import Location
from framestore.sources import given
from framestore.sources.source import BadVideoError
from framestore.storage.locations import local_path


class Writer:
    """Writes videos that a program makes, such as a simulator's episodes, into a store.

    It is a context manager, and leaving the block commits. After an exception or a kill, the last
    commit stands. A store that exists is added to, with its own settings.

    Args:
        store: A new or empty folder on a disk, or a store to add to.
        size: As in `build`. By default, frames keep their size, or get the existing store's.
        fit, codec, quality, crf, shard_size: As in `build`.
        overwrite: Replace the store, at the first commit.

    Example:
        >>> import numpy as np
        >>> frames, actions = np.zeros((8, 48, 64, 3), np.uint8), np.ones((8, 2), np.float32)
        >>> with fs.Writer("episodes.store", overwrite=True) as writer:
        ...     writer.add("run/0", frames, fps=10, label="won", arrays={"action": actions})
        >>> fs.FrameStore("episodes.store")["run/0"].arrays["action"].shape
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
        shard_size: int | str | None = None,
        overwrite: bool = False,
    ) -> None:
        self._root = Path(local_path("store", store)).absolute()
        asked = None if size == "native" else size
        self._command = options.Command(
            "",
            **options.settings(size=asked, fit=fit, codec=codec, quality=quality, crf=crf),
            shard_size=None if shard_size is None else options.shard_bytes(shard_size),
        )
        self._overwrite = checks.flag("overwrite", overwrite)
        self._in_block = self._has_left = False
        self._lock = threading.RLock()
        self._addition: Addition | None = None
        with self._held():
            self._open()

    def _open(self) -> Addition:
        if self._addition is None:
            self._addition = Addition(self._root, self._command, self._overwrite)
            self._release = weakref.finalize(self, self._addition.close)
        return self._addition

    def _close(self) -> None:
        self._addition = None
        self._release()

    @contextmanager
    def _held(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError as error:
                raise BuildError(
                    f"Cannot write to {quoted(self._root)}: {error.strerror or error}. "
                    "Its last commit stands."
                ) from error

    def __enter__(self) -> Self:
        self._in_block, self._has_left = True, False
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._in_block, self._has_left = False, True
        if kind is None:
            self.commit()
        self._close()

    def add(
        self,
        key: str,
        frames: ArrayLike | Iterable[ArrayLike],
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
            fps: Frames a second.
            times: Or (T,): each frame's seconds. They are stored from 0.
            label: A class's name, or its number. New names are numbered, sorted, at each commit.
            split: Such as "train".
            meta: What JSON can hold, and NumPy's numbers and arrays, by name.
            arrays: By name: (T, ...) of numbers or booleans, a row for each frame.

        Example:
            >>> import numpy as np
            >>> fading = (np.full((48, 64, 3), shade, np.uint8) for shade in (200, 100, 0))
            >>> with fs.Writer("fades.store", overwrite=True) as writer:
            ...     writer.add("fade", fading, times=[0, 0.1, 0.5], meta={"seed": 7})
            >>> fs.FrameStore("fades.store")[0].times.tolist()
            [0.0, 0.1, 0.5]
        """
        if self._has_left:
            raise BuildError("This Writer's block has ended. Add inside it, or make a new Writer.")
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
            addition = self._open()
            try:
                beside = {} if arrays is None else arrays
                addition.add(row, given.footage(frames, rate, times, beside, addition.settings))
            except BadVideoError as error:
                raise InputError(f"Cannot add {key!r}: {error}.") from None

    def commit(self) -> None:
        """Make all that was added visible and safe. With nothing added, nothing is written.

        Each commit ends the open shards and writes the index anew, so commit now and then.

        Example:
            >>> import numpy as np
            >>> with fs.Writer("saved.store", overwrite=True) as writer:
            ...     writer.add("first", np.zeros((2, 48, 64, 3), np.uint8), fps=10)
            ...     writer.commit()
            ...     len(fs.FrameStore("saved.store"))
            1
        """
        with self._held():
            try:
                if self._addition and self._addition.commit():
                    self._overwrite = False
            finally:
                self._close()
            if self._in_block:  # So that no one else takes the store meanwhile.
                self._open()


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
