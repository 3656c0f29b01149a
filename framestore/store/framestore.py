"""FrameStore, a sequence of Video."""

import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa

from framestore.common import checks, text
from framestore.common.shapes import Bools, Ints
from framestore.errors import IndexTypeError, OptionError, RangeError, UnknownNameError
from framestore.format.index import NO_LABEL
from framestore.format.snapshot import Snapshot
from framestore.sampling import splits
from framestore.storage.locations import storage_at
from framestore.store import notebook
from framestore.store.annotate import UNITS, AnnotationColumns, annotated
from framestore.store.selection import AllVideos, Selection
from framestore.store.stats import array_stats
from framestore.store.video import Video

Several = slice | list[int] | list[bool] | Ints | Bools


class FrameStore(Sequence[Video]):
    """The videos of a store, as they were when it was opened: a sequence of `Video`.

    `store[i]` and `store[key]` give a video. A slice, a list of positions or a boolean mask gives a
    selection, which is a FrameStore too, as are those of `select`, `random_split`, `segments` and
    `annotate`.

    Args:
        path: The store's folder, or a URL that fsspec opens, such as `s3://bucket/videos.store`.
            A URL needs the `remote` extra and its scheme's own package.
        storage_options: For a URL: what fsspec's file system takes, such as keys or headers.
        cache: For a URL: a local folder, shared by processes, that keeps what has been read.
        cache_size: The cache takes no more once it holds this much: bytes, or as in `"200GiB"`.
            By default it stops when a tenth of its disk is left. It evicts nothing.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> store["cats/a.mp4"].shape, len(store[:2])
        ((40, 256, 256, 3), 2)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        self._snapshot = Snapshot(storage_at(path, storage_options, cache, cache_size))
        # For framestore's own parts. It may change in any release.
        self.selection: Selection = AllVideos(self._snapshot)

    def __getstate__(self) -> dict[str, object]:
        return {"_snapshot": self._snapshot, "selection": self.selection}

    def _with(self, selection: Selection) -> "FrameStore":
        selection = selection.with_camera(selection.camera or self.selection.camera)
        other = object.__new__(type(self))
        vars(other).update(_snapshot=self._snapshot, selection=selection)
        return other

    @property
    def classes(self) -> list[str]:
        """The names of the whole store's classes, or of `annotate`'s: `classes[video.label]`."""
        return list(self.selection.classes)

    @property
    def num_frames(self) -> int:
        """The frames of this selection."""
        return int(self.selection.frames.sum())

    @cached_property
    def table(self) -> pa.Table:
        """A `pyarrow.Table` with the index's row for each video of this selection."""
        return self.selection.table()

    def __len__(self) -> int:
        return len(self.selection.ids)

    @overload
    def __getitem__(self, which: SupportsIndex | str) -> Video: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, which: Several) -> "FrameStore": ...
    def __getitem__(self, which: SupportsIndex | str | Several) -> "Video | FrameStore":
        """The video at a position or with a key; or, for a slice, list or mask, a selection."""
        chosen = self.selection
        if isinstance(which, slice):
            return self._with(chosen.take(which))
        if isinstance(which, str):
            found = self._positions(self._ids([which]), "key")
            if len(found) > 1:
                raise UnknownNameError(
                    f"{which!r} has {len(found)} segments here. Use select(keys=[{which!r}])."
                )
            which = found[0]
        at = checks.indices("Video", self._unmasked(which), len(self), "this store")
        if at.ndim:
            return self._with(chosen.take(at))
        return Video(chosen, int(at))

    def _unmasked(self, which: Any) -> Any:
        """The positions that a boolean array selects. Other indices stay as they are."""
        if isinstance(which, pa.Array | pa.ChunkedArray) and pa.types.is_boolean(which.type):
            which = which.fill_null(False)  # As in Arrow's own filter.
        mask = np.asarray(which)
        if mask.dtype != bool or not mask.ndim:
            return which
        if mask.shape != (len(self),):
            raise RangeError(
                f"A mask needs a value for each of this store's {text.count(len(self), 'video')}; "
                f"got shape {mask.shape}."
            )
        return np.flatnonzero(mask)

    def __contains__(self, item: object) -> bool:
        if not isinstance(item, str):
            return super().__contains__(item)
        try:
            self._positions(self._ids([item]), "key")
        except UnknownNameError:
            return False
        return True

    def __repr__(self) -> str:
        videos, frames = text.count(len(self), "video"), text.count(self.num_frames, "frame")
        return f"<FrameStore {text.quoted(self._snapshot.storage.describe())}: {videos}, {frames}>"

    def _repr_html_(self) -> str:
        return notebook.of_store(self.selection)

    def by_id(self, n: SupportsIndex) -> Video:
        """The whole video with an id, as it is stored, whether or not it is in this selection.

        Args:
            n: An id, such as a sample's `video_id`. That of a removed video is refused.

        Example:
            >>> fs.FrameStore("videos.store")[:1].by_id(2).key
            'b/2.mp4'
        """
        index, ids = self._snapshot.index, checks.integers("Video id", n)
        if ids.size != 1:
            raise IndexTypeError(f"by_id takes one id; got {ids.size}. Use select(ids=...).")
        n = ids.item()
        if not 0 <= n < len(index):
            raise RangeError(f"No video has id {n}: ids run from 0 to {len(index) - 1}.")
        if index.removed[n]:
            raise UnknownNameError(
                f"Video {n}, {index.keys[n].as_py()!r}, was removed from the store. "
                "`framestore remove --undo` brings it back, unless the store is a later copy."
            )
        return Video(Selection.of(self._snapshot, ids.reshape(1)), 0)

    def _ids(self, keys: Iterable[str]) -> Ints:
        return np.array([self._snapshot.index.id_of(key) for key in keys], np.int64)

    def _positions(self, ids: Ints, named_by: str) -> Ints:
        """Where this selection has these ids, in their order. Segments have an id many times."""
        order, present = self.selection.by_id
        low, high = np.searchsorted(present, ids), np.searchsorted(present, ids, side="right")
        if (absent := ids[low == high]).size:
            video = self.by_id(absent[0])
            name = video.key if named_by == "key" else video.id
            raise UnknownNameError(
                f"The video with {named_by} {name!r} is not in this selection. "
                "Look for it in the whole store."
            )
        counts = high - low
        before = np.cumsum(counts) - counts
        places: Ints = np.repeat(low - before, counts) + np.arange(counts.sum())
        return order[places]

    def select(
        self,
        *,
        split: str | None = None,
        ids: Iterable[int] | None = None,
        keys: Iterable[str] | None = None,
        camera: str | None = None,
    ) -> "FrameStore":
        """A selection of some videos.

        Args:
            split: Keep only this split, in any letter case.
            ids: Videos by their ids, in this order.
            keys: Or by their keys.
            camera: Make this camera the videos' frames, in place of their first.

        Example:
            >>> [video.id for video in fs.FrameStore("videos.store").select(ids=[3, 1])]
            [3, 1]
        """
        if ids is not None and keys is not None:
            raise OptionError("select takes ids or keys, not both. Leave one out.")
        if keys is not None:
            at = self._positions(self._ids(listed(keys)), "key")
        elif ids is not None:
            at = self._positions(checks.integers("ids", listed(ids)), "id")
        else:
            at = np.arange(len(self))
        if split is not None:
            splits = self._snapshot.index.table["split"].take(self.selection.ids[at])
            known = sorted(splits.drop_null().unique().to_pylist())
            if (wanted := str(split).lower()) not in known:
                have = f"Choose from {text.some(map(repr, known))}." if known else _NO_SPLITS
                raise UnknownNameError(f"No video is in split {split!r}. {have}")
            at = at[splits.to_numpy() == wanted]
        if not len(at):
            raise OptionError("The selection is empty. Give select at least one id or key.")
        chosen = self.selection.take(at)
        if camera is not None:
            chosen.require_camera(str(camera))
            chosen = chosen.with_camera(str(camera))
        return self._with(chosen)

    def stats(self, name: str) -> dict[str, Any]:
        """Exact statistics of an array over this selection's frames, to normalise it by.

        Args:
            name: An array of numbers. Cameras and text are refused.

        Returns:
            `count`, the number of rows; and `mean`, `std`, `min`, `max`, `q01`, `q10`, `q50`, `q90`
            and `q99`, each float64 with the shape of a row. `std` is the population's, and the
            quantiles are NumPy's linear ones.

        Example:
            >>> with fs.Writer("stats.store") as writer:
            ...     frames, action = fs.FrameStore("videos.store")[0][:3], [[0, 1], [2, 1], [4, 1]]
            ...     writer.add("episode", frames, fps=10, arrays={"action": action})
            >>> fs.FrameStore("stats.store").stats("action")["mean"].tolist()
            [2.0, 1.0]
        """
        return array_stats(self.selection, name)

    def random_split(self, lengths: Sequence[float], seed: int = 0) -> list["FrameStore"]:
        """Deal the videos into a selection for each length.

        The segments or rows of one video stay together, so that no frame is on both sides. With
        fractions of a whole store, no append, `remove` or copy moves a video to another part.

        Args:
            lengths: Fractions that sum to 1, or counts that sum to the number of videos.
            seed: The same seed gives the same parts, in every release.

        Example:
            >>> [len(part) for part in fs.FrameStore("videos.store").random_split([0.5, 0.5])]
            [3, 3]
        """
        index, ids, seed = self._snapshot.index, self.selection.ids, checks.seed(seed)
        groups = index.split_groups[ids]
        videos = np.unique(groups)
        shares = np.asarray(lengths, np.float64)
        are_fractions = shares.ndim == 1 and (shares > 0).all() and math.isclose(shares.sum(), 1)
        if are_fractions and len(np.unique(ids)) + index.removed.sum() == len(index):
            videos = np.unique(index.split_groups)
            totals = np.unique(videos.searchsorted(index.commits)).tolist()
            dealt = splits.deal_in_turn(shares, totals, seed)
        elif are_fractions:
            dealt = splits.deal(shares * len(videos), len(videos), seed)
        elif shares.ndim == 1 and not (shares % 1).any() and shares.sum() == len(videos):
            dealt = splits.deal(shares, len(videos), seed)
        else:
            rows = " The rows or segments of a video count as one." * (len(videos) < len(self))
            raise OptionError(
                f"random_split needs positive fractions that sum to 1, or counts that sum to "
                f"{len(videos)}; got {lengths!r}.{rows}"
            )
        part = dealt[videos.searchsorted(groups)]
        parts = [np.flatnonzero(part == p) for p in range(len(shares))]
        if (shares <= 0).any() or not all(map(len, parts)):
            raise OptionError(
                f"Splitting {text.count(len(np.unique(groups)), 'video')} by {lengths!r} leaves a "
                "part empty. Give it a larger share."
            )
        return [self._with(self.selection.take(positions)) for positions in parts]

    def segments(
        self,
        keys: Iterable[str],
        start: Iterable[int],
        stop: Iterable[int],
        labels: Iterable[int | str | None] | None = None,
    ) -> "FrameStore":
        """A selection of stretches of whole videos, each acting as a video.

        Args:
            keys: Each segment's video.
            start: Its first stored frame.
            stop: The frame after its last.
            labels: A number or a class name for each. By default, its video's label.

        Example:
            >>> store = fs.FrameStore("videos.store")
            >>> [len(part) for part in store.segments(["cats/a.mp4"] * 2, [0, 30], [8, 40])]
            [8, 10]
        """
        index, ids = self._snapshot.index, self._ids(listed(keys))
        at_hand = self.selection.take(self._positions(np.unique(ids), "key"))
        if (at_hand.frames != index.frames[at_hand.ids]).any():
            raise OptionError("These videos are segments already. Cut from the whole store.")
        first = checks.integers("start", listed(start))
        end = checks.integers("stop", listed(stop))
        of = at_hand.whole_videos()
        of = of.take(np.searchsorted(of.ids, ids))
        numbers = of.labels if labels is None else self._label_numbers(listed(labels))
        if not len(ids) == len(first) == len(end) == len(numbers) > 0:
            raise OptionError(
                f"segments needs lists of one length, above 0; got {len(ids)} keys, "
                f"{len(first)} starts, {len(end)} stops and {len(numbers)} labels."
            )
        is_wrong = (first < 0) | (end <= first) | (end > index.frames[ids])
        if is_wrong.any():
            at = is_wrong.argmax()
            video = self.by_id(ids[at])
            raise OptionError(
                f"Segment {at} runs from frame {first[at]} to {end[at]} of {video.key!r}. "
                f"It needs 0 <= start < stop <= {len(video)}."
            )
        annotations = of.annotations
        if labels is not None and self.selection.annotations:
            meta = annotations.meta if annotations else {}
            annotations = replace(self.selection.annotations, meta=meta, lists=None)
        cut = Selection(self._snapshot, ids, first.copy(), end - first, numbers, annotations)
        return self._with(cut)

    def annotate(
        self,
        table: Any,
        *,
        video: str | None = None,
        start: str | None = None,
        stop: str | None = None,
        unit: str = "seconds",
        label: str | None = None,
        classes: Iterable[str | int] | str | os.PathLike[str] | None = None,
    ) -> "FrameStore":
        """A selection with one video for each row of a table, in the table's order.

        All columns join `video.meta`. Rows with no video in the store, or that start past its end,
        are left out with a warning; those of videos outside this selection, in silence.

        Args:
            table: A file as for `--labels`, a list of dicts, a pandas or Polars DataFrame, a
                Hugging Face Dataset, or whatever `pyarrow.table` takes.
            video: The column that names the video. By default it is guessed, as in label files.
            start: The column of starts, in the whole video: seconds or `[HH:]MM:SS.ff`. A row holds
                the frames with start <= time + 1 ms < stop, or else the one on screen at `start`.
            stop: The column of stops. Left out or blank, these two are the video's ends.
            unit: "seconds", or "frames" for the source's frame numbers, `stop` exclusive.
            label: The column of labels: names, numbers, or lists of either. By default each row
                keeps its video's. With lists, a sample's `label` is float32 (classes,), multi-hot.
            classes: A list or a file that numbers the names. By default they have the store's
                numbers if it has them all, and are otherwise sorted.

        Example:
            >>> rows = [{"video": "cats/a", "from": 0.5, "to": "00:02.0", "does": "jump"}]
            >>> store = fs.FrameStore("videos.store")
            >>> events = store.annotate(rows, start="from", stop="to", label="does")
            >>> len(events[0]), events.classes[events[0].label], events[0].meta["from"]
            (15, 'jump', 0.5)
        """
        columns, unit = (
            AnnotationColumns(video, start, stop, label),
            checks.one_of("unit", unit, UNITS),
        )
        if isinstance(classes, set | frozenset | Mapping):
            raise OptionError(
                f"classes must be a file, or a list of names in their order; got {classes!r:.80}."
            )
        if not (classes is None or isinstance(classes, str | os.PathLike)):
            classes = listed(classes)
        return self._with(annotated(self.selection, table, columns, unit, classes))

    def _label_numbers(self, labels: list[Any]) -> Ints:
        numbers: dict[str | None, int] = {name: n for n, name in enumerate(self.classes)}
        numbers[None] = NO_LABEL
        for name in labels:
            if not isinstance(name, Hashable):
                raise OptionError(
                    f"A segment has one label; got {name!r:.80}. Give a number or a class name, or "
                    "use store.annotate, whose labels may be lists."
                )
            if isinstance(name, str) and name not in numbers:
                raise UnknownNameError(
                    f"The store has no class {name!r}. Use a name from store.classes, or number "
                    "the segments' own classes."
                )
        return checks.integers("labels", [numbers.get(label, label) for label in labels])


_NO_SPLITS = "There are no splits here: build with split folders or --labels, or use random_split."


def listed(values: Any) -> list[Any]:
    """One value, or a list, array, tensor or Arrow column of them, as a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return list(values.to_pylist())
    values = values.tolist() if hasattr(values, "tolist") else values
    return [values] if isinstance(values, str | int | float) else list(values)
