"""What LeRobot asks of a storage format: its items, which a StepDataset reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow.parquet as pq
import torch
from lerobot.datasets.dataset_reader import BaseDatasetReader
from lerobot.datasets.feature_utils import check_delta_timestamps, get_delta_indices
from lerobot.datasets.utils import resolve_episode_indices
from torch import Tensor

from framestore.common import checks, text
from framestore.common.shapes import Ints
from framestore.errors import OptionError, StoreError, UnknownNameError, warn_at_caller
from framestore.format import derived, layout
from framestore.store.framestore import FrameStore
from framestore.training import memory
from framestore.training.datasets import StepDataset


class Positions(Mapping[int, int]):
    """From a frame's `index` in the whole set to its position among the chosen episodes."""

    def __init__(self, starts: Ints, lengths: Ints) -> None:
        self._starts, self._stops = starts, starts + lengths
        self._ends = np.cumsum(lengths)

    def __getitem__(self, index: int) -> int:
        episode = self._starts.searchsorted(index, "right") - 1
        if episode < 0 or index >= self._stops[episode]:
            raise KeyError(index)
        return int(self._ends[episode] - self._stops[episode] + index)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(map(range, self._starts, self._stops))

    def __len__(self) -> int:
        return int(self._ends[-1])


class Reader(BaseDatasetReader):  # type: ignore[misc]
    def __init__(
        self,
        meta: Any,
        episodes: Sequence[int] | None,
        delta_timestamps: Mapping[str, Sequence[float]] | None,
        image_transforms: Callable[[Tensor], Tensor] | None,
        tolerance_s: float,
        return_uint8: bool,
        **for_other_formats: object,
    ) -> None:
        root = Path(meta.root)
        store = FrameStore(root)
        stamp = derived.stamp(root, store.selection.snapshot.index.table)
        if stamp is None:
            raise StoreError(
                f"The meta/ of {text.quoted(root)} does not match its manifest. To mend it, run "
                "`framestore build` from the LeRobot set again."
            )
        listed = pq.read_table(root / layout.META_EPISODES)
        ids, starts = (listed[n].to_numpy() for n in (derived.VIDEO_ID, "dataset_from_index"))
        wanted = resolve_episode_indices(episodes, len(ids))
        self.episodes = _readable(wanted, ids, store, stamp.failed)
        chosen = np.arange(len(ids)) if self.episodes is None else np.unique(self.episodes)
        store = store[store.selection.ids.searchsorted(ids[chosen])]
        self._store, self._names, self._episode_count = store, stamp.names, len(chosen)
        self._positions = Positions(starts[chosen], store.selection.frames)

        check_delta_timestamps(delta_timestamps or {}, meta.fps, tolerance_s)
        offsets = get_delta_indices(delta_timestamps or {}, meta.fps)
        self._dtypes = {key: meta.features[key]["dtype"] for key in stamp.names}
        self._steps = _steps(store, stamp.names, self._dtypes, offsets)
        tasks = pq.read_table(root / layout.META_TASKS).to_pydict()
        self._tasks = dict(zip(tasks["task_index"], tasks["task"]))
        self._cameras, self._return_uint8 = list(meta.camera_keys), return_uint8
        self.set_image_transforms(image_transforms)

    @property
    def num_frames(self) -> int:
        return len(self._steps)

    @property
    def num_episodes(self) -> int:
        return self._episode_count

    @property
    def absolute_to_relative_idx(self) -> Mapping[int, int] | None:
        last = self.num_frames - 1
        is_identity = self.episodes is None and self._positions.get(last) == last
        return None if is_identity else self._positions

    def numeric_columns(self) -> dict[str, Any]:
        """Every row of the chosen episodes, of each feature that is no camera and no text."""
        return {
            key: np.concatenate([video.arrays[self._names[key]][:] for video in self._store])
            for key, dtype in self._dtypes.items()
            if dtype not in ("video", "image", "string")
        }

    def get_item(self, idx: int) -> dict[str, Any]:
        return self.get_items([idx])[0]

    def get_items(self, indices: list[int]) -> list[dict[str, Any]]:
        steps = self._steps
        checked = checks.indices("Item", indices, len(steps), "this dataset")
        if not checked.size:
            return []
        plan = steps.plan_batch(checked, steps.shared_epoch.context())
        read = steps.decode_batch(steps.fetch_batch(plan), memory.COMMON)
        columns = {}
        for key, dtype in self._dtypes.items():
            columns[key] = self._as_lerobots(read[_field(key)], dtype)
            if (mask := read.get(f"{_field(key)}_mask")) is not None:
                columns[f"{key}_is_pad"] = ~mask
        columns["task"] = [self._tasks[number] for number in columns["task_index"].tolist()]
        items = [dict(zip(columns, row)) for row in zip(*columns.values())]
        if self._image_transforms is not None:
            for item in items:
                item.update((key, self._image_transforms(item[key])) for key in self._cameras)
        return items

    def _as_lerobots(self, column: Any, dtype: str) -> Any:
        """A batch of one feature, in the type and shape that LeRobot's own reader gives it."""
        if dtype == "string":
            return column
        if dtype == "video":
            column = column.squeeze(1) if column.ndim == 5 else column  # One delta gives no axis.
            return column if self._return_uint8 else column.float().div_(255)
        if dtype == "image":
            return column.float().div_(255)
        # LeRobot's tensors are made from Python's numbers.
        if dtype.startswith("float"):
            return column.to(torch.get_default_dtype())
        return column.long() if "int" in dtype else column


def _readable(
    wanted: list[int] | None, ids: Ints, store: FrameStore, failed: Sequence[int]
) -> list[int] | None:
    """Those of the wanted episodes that the store has. None stands for all, as in LeRobot."""
    is_held = np.isin(ids, store.selection.ids)
    if wanted is None and is_held.all():
        return None
    numbers = np.arange(len(ids)) if wanted is None else np.array(wanted, np.int64)
    is_removed = (ids >= 0) & ~is_held
    lost = numbers[is_removed[numbers] | np.isin(numbers, failed)].tolist()
    if lost:
        warn_at_caller(
            f"Leaving out {text.count(len(lost), 'episode')} that failed to build or that the "
            f"store has removed: {text.some(map(str, lost))}."
        )
    if not is_held[numbers].any():
        held = text.some(map(str, np.flatnonzero(is_held)))
        raise OptionError(f"The store has none of the chosen episodes. It has {held}.")
    return list(map(int, numbers[is_held[numbers]]))


def _field(key: str) -> str:
    """A feature's name in a step, which no scalar or mask of a step can have."""
    return f"<{key}>"


def _steps(
    store: FrameStore,
    names: Mapping[str, str],
    dtypes: Mapping[str, str],
    offsets: Mapping[str, list[int]],
) -> StepDataset:
    for key in offsets:
        if key not in names:
            raise UnknownNameError(
                f"delta_timestamps names {key!r}, which the store lacks. It has "
                f"{text.some(map(repr, names), 20)}."
            )
    fields = {
        _field(key): f"{'cameras' if dtypes[key] in ('video', 'image') else 'arrays'}.{name}"
        for key, name in names.items()
    }
    # Text is always the row's own.
    moved = {_field(key): rows for key, rows in offsets.items() if dtypes[key] != "string"}
    return StepDataset(store, fields, offsets=moved, layout="TCHW")


def localize_root(*arguments: object, **options: object) -> NoReturn:
    """LeRobot asks each format in turn about a URL, and goes on after this error."""
    raise FileNotFoundError("LeRobot opens a store on a disk only; download it first")


DATASET_READER = Reader
