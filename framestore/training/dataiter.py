"""MXNet's iterator protocol, without importing MXNet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from framestore.errors import InputError, OptionError
from framestore.training import nesting
from framestore.training.collate import collate
from framestore.training.loader import Loader


class Description(NamedTuple):
    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class DataBatch:
    data: list[Any]
    label: list[Any]
    pad: int  # The last `pad` rows only fill the batch.
    fields: dict[str, Any]


class DataIter:
    """Batches of one fixed shape, for MXNet's `Module.fit`.

    `provide_data` and `provide_label` each list one (name, shape).

    Args:
        dataset: Its samples must be dicts with `frames`, of one size, and `label`.
        batch_size: By default the stripes' own, or else 1.
        shuffle: As in `Loader`.
        data_name: The name in `provide_data`.
        label_name: The name in `provide_label`.
        convert: Applied to each NumPy array, such as `mx.nd.array`.

    Example:
        >>> clips = fs.ClipDataset(fs.FrameStore("videos.store"), 8, crop=224)
        >>> fs.DataIter(clips, 4).provide_data
        [Description(name='data', shape=(4, 8, 224, 224, 3))]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        data_name: str = "data",
        label_name: str = "softmax_label",
        convert: Callable[[Any], Any] | None = None,
    ) -> None:
        fixed = partial(
            collate, length=_length(dataset), layout=nesting.sample_spec(dataset).layout
        )
        self._loader = Loader(dataset, batch_size, shuffle=shuffle, collate_fn=fixed)
        self.batch_size = self._loader.batch_size or 1
        self._convert = convert
        probe = fixed([dataset[0]])  # A transform may change the shapes, so look at a sample.
        if not isinstance(probe, dict) or not probe.keys() >= {"frames", "label"}:
            raise OptionError("DataIter needs samples that are dicts with frames and label.")
        self.provide_data = [Description(data_name, (self.batch_size, *probe["frames"].shape[1:]))]
        self.provide_label = [Description(label_name, (self.batch_size, *probe["label"].shape[1:]))]
        self._batches: Iterator[Any] = iter(self._loader)

    def reset(self) -> None:
        """Start the next epoch.

        Example:
            >>> batches = fs.DataIter(fs.VideoDataset(fs.FrameStore("videos.store"), crop=8), 4)
            >>> first = list(batches)
            >>> batches.reset()
            >>> len(list(batches)) == len(first)
            True
        """
        self._batches = iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """Take the next batch, or raise StopIteration at the end of the epoch.

        Returns:
            `.data` and `.label`, each a list of one array of the provided shape; `.fields`, a dict
            of the other fields; and `.pad`: the last `pad` rows repeat others, with `mask` False.

        Example:
            >>> clips = fs.ClipDataset(fs.FrameStore("videos.store")[:3], 8, crop=224)
            >>> batch = fs.DataIter(clips, 4).next()
            >>> batch.data[0].shape, batch.pad
            ((4, 8, 224, 224, 3), 1)
        """
        batch = next(self._batches)
        real, *shape = batch["frames"].shape
        if tuple(shape) != self.provide_data[0].shape[1:]:
            raise InputError(
                f"DataIter needs samples of one shape; got {self.provide_data[0].shape[1:]} and "
                f"{tuple(shape)}. Give every dataset the same crop."
            )
        if real < self.batch_size:
            # Module.fit trains on the filler too, so it is real samples again, as in NDArrayIter.
            again = np.arange(self.batch_size) % real
            batch = {name: _rows(field, again.tolist()) for name, field in batch.items()}
            for name in batch.keys() & {"mask", "length", "audio_length"}:
                batch[name][real:] = 0
        fields = {name: self._array(field) for name, field in batch.items()}
        return DataBatch(
            [fields.pop("frames")], [fields.pop("label")], self.batch_size - real, fields
        )

    def _array(self, field: Any) -> Any:
        if not isinstance(field, Tensor):
            return field
        return self._convert(field.numpy()) if self._convert else field.numpy()


def _rows(field: Any, rows: list[int]) -> Any:
    if isinstance(field, dict):
        return {name: _rows(inner, rows) for name, inner in field.items()}
    return field[torch.tensor(rows)] if isinstance(field, Tensor) else [field[row] for row in rows]


def _length(dataset: Any) -> int | None:
    """The length that every sample is padded to; None where none is ragged."""
    leaves = nesting.leaves(dataset, stacks=False)
    for leaf in leaves:
        if leaf.transform is None:
            leaf.require_one_size("DataIter needs")
    lengths = {length for leaf in leaves for length in leaf.length_range()}
    return max(lengths) if len(lengths) > 1 else None
