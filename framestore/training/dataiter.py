"""MXNet's iterator protocol, without importing MXNet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from framestore.errors import InputError, OptionError
from framestore.training import wrappers
from framestore.training.collate import collate
from framestore.training.datasets import require_one_size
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
    """Batches of one fixed shape, for MXNet's `Module.fit`. `reset()` starts the next epoch."""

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
        fixed = partial(collate, length=_length(dataset), layout=wrappers.layout(dataset))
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
        self._batches = iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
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
            for name in batch.keys() & {"mask", "length"}:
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
    leaves = list(wrappers.leaves(dataset))
    for leaf in leaves:
        if leaf._reader.crop is None and leaf.transform is None:
            require_one_size(leaf.store, "DataIter needs")
    lengths = {length for leaf in leaves for length in leaf._length_range()}
    return max(lengths) if len(lengths) > 1 else None
