"""Decoded chunks, kept while a Dataset reads through them in order.

A chunk of many frames is decoded from its start. Stripes and sliding clips come back to it for
step after step, from any thread, and would otherwise pay that each time.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any

from framestore.common.shapes import Size
from framestore.format.codecs.codec import Codec
from framestore.format.shard import without_crc
from framestore.sampling.plan import SequentialHint
from framestore.storage.storage import Bytes

MOST_BYTES = 4 << 30  # As RGB, for each camera. A codec may keep them in less.


class DecodedGroup:
    """Every `step`-th frame of one chunk from `first` on, decoded by whoever needs it first."""

    def __init__(self, first: int, step: int) -> None:
        self._first, self._step = first, step
        self._lock = threading.Lock()
        self._frames: dict[int, Any] | None = None

    def decode(self, codec: Codec, chunk: Bytes, wait: bool) -> None:
        """Without `wait`, a group that another thread is decoding is left to it."""
        if self._frames is None and self._lock.acquire(wait):
            try:
                if self._frames is None:
                    chunk = without_crc(chunk) if codec.checked else chunk
                    picks = range(self._first, codec.count(chunk), self._step)
                    self._frames = dict(codec.decode(chunk, picks))
            finally:
                self._lock.release()

    def frames(self, codec: Codec, chunk: Bytes, picks: Iterable[int]) -> Iterable[tuple[int, Any]]:
        """As `codec.decode`."""
        self.decode(codec, chunk, wait=True)
        picks, kept = list(picks), self._frames or {}
        if kept.keys() >= set(picks):
            return [(pick, kept[pick]) for pick in picks]
        # Segments that overlap may step through one chunk from different frames.
        return codec.decode(without_crc(chunk) if codec.checked else chunk, picks)


class GroupCache:
    """The groups that were used last, for each stream. A pickle or a forked child has none."""

    def __init__(self) -> None:
        self._groups: dict[str, OrderedDict[Hashable, DecodedGroup]] = {}
        self._lock, self._process = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[object, ...]:
        return GroupCache, ()

    def group(self, stream: str, chunk: Hashable, pick: int, step: int, most: int) -> DecodedGroup:
        """The group with this frame of a chunk: the kept one, or a new one. `most` are kept."""
        if self._process != os.getpid():  # A fork may have caught any lock here held.
            self._groups, self._lock, self._process = {}, threading.Lock(), os.getpid()
        key = chunk, pick % step
        with self._lock:
            kept = self._groups.setdefault(stream, OrderedDict())
            found = kept.setdefault(key, DecodedGroup(pick % step, step))
            kept.move_to_end(key)
            while len(kept) > most:
                kept.popitem(last=False)
        return found


def capacity(hint: SequentialHint, group: int, size: Size) -> int:
    """How many groups to keep: none, if they cannot all be, since each would go before its use."""
    if max(hint.step, hint.frames_per_tick) >= group:
        return 0
    groups = hint.cursors * (2 + int((hint.span - 1) * hint.frames_per_tick) // group)
    group_bytes = group // hint.step * size.height * size.width * 3
    return groups if groups * group_bytes <= MOST_BYTES else 0
