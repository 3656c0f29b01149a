"""The one way from frame numbers to pixels, for `video[...]` and for the Datasets.

`fetch` gets all the bytes of a batch, and may wait for a disk or a network. `decode` then needs
only the processor.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Box, Ints, Pixels
from framestore.errors import StoreError
from framestore.format.shard import READ_ERRORS, Shard, damage
from framestore.sampling.crops import Crop, Window
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan, Walk
from framestore.storage.storage import FetchError, Pieces, Ranges
from framestore.store.fields.field import Field
from framestore.store.groups import Group, RecentGroups, worth_keeping
from framestore.store.located import Located, Run
from framestore.store.selection import Selection

_SCRATCH = 1 << 20  # Frames that are flipped or resized pass through a core's own cache.
_NO_TABLE = np.zeros(0, np.int64)


class _Part(NamedTuple):
    """Frames of a run that are decoded at once."""

    count: int  # type: ignore[assignment]
    decode: Callable[[Box, Pixels | None], Pixels]
    ready: Pixels | None = None  # They, a row each, if they are stored just as they are wanted.


@dataclass(frozen=True)
class Fetched:
    batch: Located
    parts: list[list[_Part]]  # For each run.
    groups: list[tuple[Run, Group]]
    for_fields: dict[str, list[tuple[Run, Pieces]]]


class Reader:
    def __init__(
        self,
        selection: Selection,
        crop: Crop | None = None,
        fields: Mapping[str, Field] | None = None,
    ) -> None:
        self.selection, self.crop, self.fields = selection, crop, fields or {}
        self._stored_fields = {name: f for name, f in self.fields.items() if f.is_stored}
        self._recent = RecentGroups()

    def sizes(self, videos: Ints) -> Ints:
        """(B, 2): the height and width that the frames of these videos are read at."""
        index, ids = self.selection.snapshot.index, self.selection.ids[videos]
        sizes = np.stack([index.height[ids], index.width[ids]], axis=1)
        return self.crop.sizes(sizes) if self.crop else sizes

    def frames(self, video: int, frames: Sequence[int], walk: Walk | None = None) -> Pixels:
        """Whole frames of one video. Where the codec allows, they are a read-only view."""
        [run], tables = self._runs([(0, slice(len(frames)), video, frames)], lambda *_: None)
        [(parts, _)], _ = self._fetch_runs([run], tables, walk, [])
        try:
            decoded = [part.decode(run.window.source, None) for part in parts]
        except READ_ERRORS as error:
            raise self._harm(video, run.shard.name, error) from error
        return decoded[0] if len(decoded) == 1 else np.concatenate(decoded)

    def fetch(self, plan: Plan, indices: Ints, draws: Hashes, sizes: Ints) -> list[Fetched]:
        """One block or, where sizes differ, one for each sample. `draws` decides random crops."""
        crop = self.crop

        def window(shard: Shard, row: int, slot: int) -> Window | None:
            if crop is None:
                return None
            view = indices.item(row) % crop.views
            return crop.window(*shard.contents.size, draws.item(row, slot), view)

        runs, tables = self._runs(list(plan.runs()), window)
        whole = Located(self.selection, plan, indices, sizes, runs)
        blocks = [whole] if (sizes == sizes[0]).all() else whole.samples()
        fetched = [Fetched(block, [], [], {name: [] for name in self.fields}) for block in blocks]
        asked = [
            (each.for_fields[name], run, ranges)
            for each in fetched
            for name, field in self._stored_fields.items()
            for run in each.batch.runs
            if (ranges := self._blaming(run, field.ranges, each.batch, run))
        ]
        runs = [run for block in blocks for run in block.runs]
        read, pieces = self._fetch_runs(runs, tables, plan.walk, [ask[1:] for ask in asked])
        for (for_field, run, _), arrived in zip(asked, pieces):
            for_field.append((run, arrived))
        owners = (each for each in fetched for _ in each.batch.runs)
        for each, run, (parts, groups) in zip(owners, runs, read):
            each.parts.append(parts)
            each.groups.extend((run, group) for group in groups)
        return fetched

    def decode(self, fetched: Fetched, out: Pixels) -> dict[str, NDArray[Any]]:
        """Fill `out`, which is (B, T, H, W, 3) and contiguous, and return the fields."""
        batch = fetched.batch
        ready = [part.ready for parts in fetched.parts for part in parts if part.ready is not None]
        if sum(map(len, ready)) == batch.plan.frame.size:
            from framestore.store.window import stack

            stack(ready, out)
        else:
            self._decode_runs(fetched, out)
        return {
            name: field.values(batch, fetched.for_fields[name])
            for name, field in self.fields.items()
        }

    def _decode_runs(self, fetched: Fetched, out: Pixels) -> None:
        # First those that no other thread is at, so that this one does not wait while it has work.
        for run, group in fetched.groups:
            self._blaming(run, group.decode, False)
        for run, parts in zip(fetched.batch.runs, fetched.parts):
            self._blaming(run, _paint, parts, run.window, out[run.row, run.slots])
        out[fetched.batch.plan.frame < 0] = 0

    def _runs(
        self,
        planned: Sequence[tuple[int, slice, int, Sequence[int]]],
        window: Callable[[Shard, int, int], Window | None],
    ) -> tuple[list[Run], dict[Shard, Ints]]:
        """Find each run in its shard, and fetch those shards' times and tables."""
        snapshot, ids, first = self.selection.snapshot, self.selection.ids, self.selection.first
        places = []
        for _, _, video, _ in planned:
            try:
                places.append(snapshot.locate(ids.item(video)))
            except StoreError as error:
                raise self._harm(video, "", error) from error
        videos = {shard: run[2] for run, (shard, _) in zip(planned, places)}
        guides = iter(
            self._fetch([(v, shard, r) for shard, v in videos.items() for r in shard.guides])
        )
        times, tables = {}, {}
        for shard in videos:
            [time], *table = (next(guides) for _ in shard.guides)
            times[shard] = time.view("<f8")
            tables[shard] = table[0][0].view("<i8") if table else _NO_TABLE
        runs = []
        for (row, slots, video, frames), (shard, start) in zip(planned, places):
            frames = _shifted(frames, start + first.item(video))
            chosen = window(shard, row, slots.start) or Window.whole(shard.contents.size)
            runs.append(Run(row, slots, video, shard, frames, chosen, times[shard]))
        return runs, tables

    def _fetch_runs(
        self,
        runs: list[Run],
        tables: dict[Shard, Ints],
        walk: Walk | None,
        more: list[tuple[Run, Ranges]],
    ) -> tuple[list[tuple[list[_Part], list[Group]]], list[Pieces]]:
        """For each run its parts and the kept groups among them; and the pieces of `more`."""
        again = walk is not None
        located = [self._blaming(r, r.shard.locate, r.frames, tables[r.shard], again) for r in runs]
        wanted = [(run.video, run.shard, ranges) for run, (ranges, _) in zip(runs, located)]
        pieces = self._fetch(wanted + [(run.video, run.shard, ranges) for run, ranges in more])
        read: list[tuple[list[_Part], list[Group]]] = []
        for run, (ranges, picks), chunks in zip(runs, located, pieces):
            if walk and (most := worth_keeping(run.shard.contents, walk)):
                parts, groups = [], []
                for offset, chunk, picked in zip(ranges.offsets, chunks, picks):
                    first = picked[0] % walk.step
                    new = Group(run.shard, chunk, first, walk.step)
                    groups.append(self._recent.share((run.shard, offset, first), new, most))
                    parts.append(_Part(len(picked), partial(groups[-1].take, picked)))
                read.append((parts, groups))
            else:
                read.append((list(_parts(run, chunks, picks)), []))
        return read, pieces[len(runs) :]

    def _fetch(self, wanted: list[tuple[int, Shard, Ranges]]) -> list[Pieces]:
        """Each of the ranges comes with the video and the shard that an error should name."""
        try:
            return self.selection.snapshot.storage.fetch([ranges for _, _, ranges in wanted])
        except FetchError as failure:
            video, shard, _ = wanted[failure.position]
            raise self._harm(video, shard.name, failure.error) from failure.error

    def _blaming(self, run: Run, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except READ_ERRORS as error:
            raise self._harm(run.video, run.shard.name, error) from error

    def _harm(self, video: int, shard: str, error: Exception) -> StoreError:
        cause = damage(self.selection.snapshot.storage, shard, error)
        return StoreError(f"{self.selection.key(video)!r}: {cause}")


def _shifted(frames: Sequence[int], by: int) -> Sequence[int]:
    if isinstance(frames, range):
        return range(frames.start + by, frames.stop + by, frames.step)
    return [frame + by for frame in frames]


def _parts(run: Run, chunks: Pieces, picks: Sequence[Sequence[int]]) -> Iterator[_Part]:
    held, at_once = run.shard.contents, len(picks)
    if not run.window.is_plain and not isinstance(chunks, np.ndarray):
        at_once = max(_SCRATCH // (held.group * held.size.height * held.size.width * 3), 1)

    def decode(part: slice, box: Box, out: Pixels | None) -> Pixels:
        return held.codec.decode(run.shard.coded(chunks[part], picks[part]), box, out)

    ready = held.codec.as_pixels(chunks) if run.window == Window.whole(held.size) else None
    for first in range(0, len(picks), at_once):
        part = slice(first, first + at_once)
        yield _Part(sum(map(len, picks[part])), partial(decode, part), ready)


def _paint(parts: list[_Part], window: Window, out: Pixels) -> None:
    paint = None
    if not window.is_plain:
        from framestore.store.window import painter  # OpenCV is slow to import.

        paint = painter(window)
    for count, decode, _ in parts:
        if paint is None:
            decode(window.source, out[:count])
        else:
            for frame, target in zip(decode(window.source, None), out):
                paint(frame, target)
        out = out[count:]
