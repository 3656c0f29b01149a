"""A decoded batch, its samples, and how `collate` is told what their fields are.

A Dataset declares a `FieldSpec` for each field, and hands them to `collate` with the samples. A
Loader does so for a user's wrapper too. Only a wrapper in a stock DataLoader leaves no such way,
so the specs are also marked on a sample's tensors, where they last until those are replaced.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import get_worker_info

from framestore.common.shapes import Ints
from framestore.store.fields import FieldSpec, SoundExtent
from framestore.training.memory import Pool, map_tensors

Sample = dict[str, Any]
LAYOUTS = ("THWC", "TCHW", "CTHW")
_MARK = "framestore_spec"
_MOST_DESCRIPTORS = 4096


class SampleSpec(NamedTuple):
    """What a Dataset says of one sample."""

    fields: Mapping[str, FieldSpec]
    length: int | None  # Its real frames. None if it has no `mask`, and its batch no `length`.
    sounds: Mapping[str, SoundExtent]


class DecodedBatch(NamedTuple):
    """B samples as the reader decodes them: a field at a time, padded to the longest."""

    columns: dict[str, Any]  # Tensors, or lists with an item for each sample.
    specs: Mapping[str, FieldSpec]
    slots: Ints  # (B,): each sample's length in time. One with none is no sample.
    real: Ints | None  # (B,): its real frames, unless it is a step.
    sounds: dict[str, list[SoundExtent]]
    layout: str
    pool: Pool

    def sample_specs(self) -> list[SampleSpec]:
        lengths = [None] * len(self.slots) if self.real is None else self.real.tolist()
        return [
            SampleSpec(self.specs, length, {name: of[row] for name, of in self.sounds.items()})
            for row, length in enumerate(lengths)
        ]

    def samples(self) -> list[Sample | None]:
        """Their tensors are views of the columns, without the padding."""
        columns = {name: list(column) for name, column in self.columns.items()}
        longest = self.slots.max()
        samples: list[Sample | None] = []
        for row, slots in enumerate(self.slots.tolist()):
            sample = {name: column[row] for name, column in columns.items()}
            for name, extents in self.sounds.items():
                sample[name] = sample[name][..., : extents[row].length]
            if 0 < slots < longest:
                sample = {name: self._cut(name, value, slots) for name, value in sample.items()}
            samples.append(sample if slots else None)
        return samples

    def _cut(self, name: str, value: Any, slots: int) -> Any:
        spec = self.specs[name]
        if spec.kind == "pixels":
            return value.narrow(len(spec.shape) + self.layout.index("T"), 0, slots)
        return value[:slots] if spec.kind == "time" else value


class Samples(list[Any]):
    """A list of samples that knows their specs, and the pool that their batch should come from.

    If they are still the rows of `decoded`, `collate` need not copy their pixels.
    """

    def __init__(
        self,
        samples: Iterable[Any],
        specs: Iterable[SampleSpec | None],
        pool: Pool,
        decoded: DecodedBatch | None = None,
    ) -> None:
        super().__init__(map(sendable, samples))
        self.pool, self._decoded = pool, decoded
        # Users' code may change the list and its dicts, so this keeps what they were.
        self._told = {id(sample): (sample, spec) for sample, spec in zip(self, specs)}
        self._rows = [dict(sample or {}) for sample in self] if decoded else []

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def spec_of(self, sample: Any) -> SampleSpec | None:
        _, told = self._told.get(id(sample), (None, None))
        return told or marked_spec(sample)

    def marked(self) -> "Samples":
        """For code that may hand the samples to `collate` in another list."""
        for sample, spec in self._told.values():
            mark(sample, spec)
        return self

    def stacked(self, name: str, tensors: list[Tensor], shape: list[int]) -> Tensor | None:
        """The decoded column, if it has this shape and `tensors` are still its rows."""
        if not self._decoded or list(map(id, tensors)) != [id(row.get(name)) for row in self._rows]:
            return None
        column = self._decoded.columns[name]
        return column if isinstance(column, Tensor) and list(column.shape[1:]) == shape else None


_recorded: ContextVar[list[SampleSpec] | None] = ContextVar("framestore.specs", default=None)


@contextmanager
def recording() -> Iterator[list[SampleSpec]]:
    """Collect the specs of the samples that users' code reads in this block."""
    specs: list[SampleSpec] = []
    token = _recorded.set(specs)
    try:
        yield specs
    finally:
        _recorded.reset(token)


def record(samples: Samples) -> None:
    if (specs := _recorded.get()) is not None:
        specs += filter(None, map(samples.spec_of, samples))


def merged(specs: Sequence[SampleSpec]) -> SampleSpec | None:
    """Of a sample that was made of several. Where they have one name, the first counts."""
    if len(specs) < 2:
        return specs[0] if specs else None
    fields = {name: field for spec in reversed(specs) for name, field in spec.fields.items()}
    sounds = {name: sound for spec in reversed(specs) for name, sound in spec.sounds.items()}
    return SampleSpec(fields, specs[0].length, sounds)


def mark(sample: Any, spec: SampleSpec | None) -> Any:
    """A mark is made of builtins, which `torch.load` trusts."""
    if spec and isinstance(sample, Mapping):
        fields = {name: tuple(field) for name, field in spec.fields.items()}
        plain = fields, spec.length, {name: tuple(sound) for name, sound in spec.sounds.items()}
        for name in fields:
            if name != "frames" and isinstance(tensor := sample.get(name), Tensor):
                setattr(tensor, _MARK, plain)
    return sample


def marked_spec(sample: Any) -> SampleSpec | None:
    if not isinstance(sample, Mapping):
        return None
    for value in (sample.get("index"), *sample.values()):
        if plain := getattr(value, _MARK, None):
            fields = {name: FieldSpec(*field) for name, field in plain[0].items()}
            return SampleSpec(fields, plain[1], {n: SoundExtent(*s) for n, s in plain[2].items()})
    return None


class _Sent(dict[str, Any]):
    """A worker's sample or batch, which arrives in the main process as a plain dict."""


def sendable(value: Any) -> Any:
    """Each tensor from a worker holds a file descriptor, so copy these when few are left."""
    return _Sent(value) if type(value) is dict and get_worker_info() else value


def _receive(fields: Sample, spec: SampleSpec | None) -> Any:
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    if lowest_free >= min(os.sysconf("SC_OPEN_MAX") // 2, _MOST_DESCRIPTORS):
        fields = map_tensors(Tensor.clone, fields)
    return mark(fields, spec)  # torch sends a tensor without its attributes.


ForkingPickler.register(_Sent, lambda sent: (_receive, (dict(sent), marked_spec(sent))))
