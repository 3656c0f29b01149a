"""One committed state of a store."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from framestore.common.text import normal
from framestore.errors import StoreError
from framestore.format import index as indexes
from framestore.format import manifest, shard
from framestore.format.index import Index
from framestore.format.manifest import Manifest
from framestore.format.shard import Shard
from framestore.storage.storage import Storage


class Snapshot:
    """A manifest and its index, which pin all the rest, since no shard ever changes."""

    def __init__(
        self, storage: Storage, pinned: Manifest | None = None, index_data: bytes | None = None
    ) -> None:
        self.storage, self.manifest = storage, pinned or manifest.read(storage)
        self._index_data = index_data
        self._shards: dict[int, Shard] = {}
        if pinned is None:
            self.index  # noqa: B018  Read now, unless in a worker, whose start cannot report errors.

    def __reduce__(self) -> tuple[object, ...]:
        """Builds delete old indexes, so one that is no longer current travels in the pickle.

        So does one that is far away, which each worker would otherwise fetch again.
        """
        lean = replace(self.manifest, retired=[])
        with suppress(StoreError):
            near = not self.storage.batches_ahead
            if near and manifest.read(self.storage).index_checksum == lean.index_checksum:
                return Snapshot, (self.storage, lean)
        return Snapshot, (self.storage, lean, self.index.data)

    @cached_property
    def index(self) -> Index:
        return indexes.read(self.storage, self.manifest, self._index_data)

    @cached_property
    def failures(self) -> dict[str, str]:
        """Why each video failed, by its key in normal form."""
        return {normal(problem["key"]): problem["reason"] for problem in self.manifest.failures}

    def shard(self, number: int) -> Shard:
        """The shard with this number in the index."""
        found = self._shards.get(number)
        if found is None:
            found = Shard(self.storage, self.manifest.settings, self.index.shard_row(number))
            self._shards[number] = found
        return found

    def locate(self, video: int) -> tuple[Shard, int]:
        """The shard of the video with this id, and the video's first frame in it."""
        index = self.index
        found, start = self.shard(index.shard.item(video)), index.start.item(video)
        if start + index.frames.item(video) > found.contents.frames:
            raise shard.damage(self.storage, found.name, ValueError(shard.TOO_FEW_ROWS))
        return found, start
