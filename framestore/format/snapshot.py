"""One committed state of a store, and the shards that this process has mapped."""

import os
import threading
import weakref
from collections import OrderedDict
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

from framestore.format import layout, manifest, shard
from framestore.format.index import Index
from framestore.format.shard import Shard

# A process gets about 65,000 maps, and a shard takes two. Page tables take 1/512 of the bytes
# that were read through a map, until it is unmapped.
MOST_SHARDS = 16_384
MOST_BYTES = 256 << 30


class _Mapped:
    """The most recently opened shards of all snapshots, since the limits are the process's."""

    def __init__(self) -> None:
        self.shards: OrderedDict[tuple[int, int], Shard] = OrderedDict()
        self._bytes = 0
        self._new_lock()
        os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()  # A garbage collection under it may call `forget`.

    def add(self, key: tuple[int, int], opened: Shard) -> None:
        with self._lock:
            self._drop(key)
            self.shards[key] = opened
            self._bytes += opened.size
            while len(self.shards) > MOST_SHARDS or (
                self._bytes > MOST_BYTES and len(self.shards) > 1
            ):
                self._bytes -= self.shards.popitem(last=False)[1].size

    def forget(self, owner: int, shards: set[int]) -> None:
        with self._lock:
            for number in shards:
                self._drop((owner, number))

    def _drop(self, key: tuple[int, int]) -> None:
        if dropped := self.shards.pop(key, None):
            self._bytes -= dropped.size


_mapped = _Mapped()
_owners = count()


class Snapshot:
    """A manifest and its index. It pickles as the manifest alone, which pins all the rest."""

    def __init__(self, root: Path, pinned: manifest.Manifest | None = None) -> None:
        self.manifest = pinned or manifest.read(root)
        self.root = root.resolve()
        self._owner = next(_owners)
        self._opened: set[int] = set()
        weakref.finalize(self, _mapped.forget, self._owner, self._opened)
        if pinned is None:
            self.index  # noqa: B018  Read now, unless in a worker, whose start cannot report errors.

    def __reduce__(self) -> tuple[object, ...]:
        return Snapshot, (self.root, replace(self.manifest, failures=[], retired=[]))

    @cached_property
    def index(self) -> Index:
        return Index(self.root, self.manifest)

    def locate(self, video: int) -> tuple[Shard, int]:
        """The shard of the video with this id, checked, and the video's first frame in it."""
        index = self.index
        number, start = index.shard.item(video), index.start.item(video)
        found = _mapped.shards.get((self._owner, number))
        if found is None:
            folder = layout.shard_path(self.root, index.shard_names[number])
            found = shard.load(folder, self.manifest.settings.coder)
            self._opened.add(number)
            _mapped.add((self._owner, number), found)
        found.expect(
            start + index.frames.item(video), index.height.item(video), index.width.item(video)
        )
        return found, start
