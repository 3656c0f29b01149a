"""Decoded groups of frames, kept while a Dataset walks through them.

A chunk of many frames is decoded from its start. Stripes and sliding clips come back to it for
step after step, from any thread, and would otherwise pay that each time.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence

import numpy as np

from framestore.common.shapes import Box, Pixels
from framestore.format.codecs.codec import Picture
from framestore.format.contents import Contents
from framestore.format.shard import Shard
from framestore.sampling.plan import Walk
from framestore.storage.storage import Bytes

MOST_BYTES = 4 << 30  # As RGB. A codec may keep them in less.


class Group:
    """Every `step`-th frame of one chunk from `first` on, decoded by whoever needs it first."""

    def __init__(self, shard: Shard, chunk: Bytes, first: int, step: int) -> None:
        self._shard, self._chunk, self._first, self._step = shard, chunk, first, step
        self._lock = threading.Lock()
        self._pictures: list[Picture] | None = None

    def decode(self, wait: bool) -> None:
        """Without `wait`, a group that another thread is decoding is left to it."""
        if self._pictures is None and self._lock.acquire(wait):
            try:
                if self._pictures is None:
                    self._pictures = self._decoded()
            finally:
                self._lock.release()

    def _decoded(self) -> list[Picture]:
        codec = self._shard.contents.codec
        coded = self._shard.coded([self._chunk], [])
        picks = range(self._first, codec.count(coded.chunks[0]), self._step)
        return codec.pictures(coded._replace(picks=[picks]))

    def take(self, picks: Sequence[int], box: Box, out: Pixels | None) -> Pixels:
        """As a codec decodes."""
        self.decode(wait=True)
        assert self._pictures is not None
        if picks[-1] // self._step >= len(self._pictures):
            raise ValueError("a chunk has too few frames")
        out = np.empty((len(picks), *box[2:], 3), np.uint8) if out is None else out
        for pick, target in zip(picks, out):
            self._pictures[pick // self._step](box, target)
        return out


def worth_keeping(contents: Contents, walk: Walk | None) -> int:
    """How many groups to keep: none, if they cannot all be, since each would go before its use."""
    if walk is None or max(walk.step, walk.pace) >= contents.group:
        return 0
    groups = walk.rows * (2 + int((walk.span - 1) * walk.pace) // contents.group)
    each = contents.group // walk.step * contents.size.height * contents.size.width * 3
    return groups if groups * each <= MOST_BYTES else 0


class RecentGroups:
    def __init__(self) -> None:
        self._groups: OrderedDict[Hashable, Group] = OrderedDict()
        self._lock, self._process = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[object, ...]:
        return RecentGroups, ()

    def share(self, key: Hashable, new: Group, most: int) -> Group:
        """The group that is kept under `key`, which is `new` if there was none."""
        if self._process != os.getpid():  # A fork may have caught any lock here held.
            self._groups, self._lock, self._process = OrderedDict(), threading.Lock(), os.getpid()
        with self._lock:
            group = self._groups.setdefault(key, new)
            self._groups.move_to_end(key)
            while len(self._groups) > most:
                self._groups.popitem(last=False)
        return group
