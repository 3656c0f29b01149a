"""The epoch: who owns it, and how it reaches the code that plans a batch.

Each Dataset has an `Epoch`, and samplers and Loaders only set it. Whoever starts a batch puts the
number in a `BatchContext`, which is an argument from there on. In two places it cannot be:

- A DataLoader's workers read the `Epoch` in shared memory, or get it on an `EpochIndex`.
- Around users' code, such as a wrapper or a transform, `use_context` makes it the current one.
"""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing import RawValue
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple, Self

from torch.utils.data import get_worker_info

from framestore.common import checks


class BatchContext(NamedTuple):
    """All that decides a batch, besides its indices."""

    epoch: int
    # From a Loader, for Datasets with no seed: one for the pass, and one for each sample in turn.
    base_seed: int | None = None
    sample_seeds: Iterator[int] | None = None
    repeats: Iterator[int] | None = None  # For each sample: how often its pass has had its index.


class EpochIndex(int):
    """An index that takes its pass's epoch along to the workers.

    A resumed Lightning run calls set_epoch when workers have already read the first steps.
    """

    epoch: int

    @classmethod
    def of(cls, index: int, epoch: int) -> Self:
        stamped = cls(index)
        stamped.epoch = epoch
        return stamped


_current: ContextVar[BatchContext | None] = ContextVar("framestore.context", default=None)


@contextmanager
def use_context(context: BatchContext) -> Iterator[None]:
    """Give `context` to any Dataset that is indexed in this block, by whatever code."""
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


class Epoch:
    """A Dataset's epoch, which its DataLoader's workers see and no other process can change."""

    def __init__(self, number: int = 0, shared: Any = None) -> None:
        self._number, self._owner = number, os.getpid() if shared is None else None
        self._shared = RawValue("q", number) if shared is None else shared
        # How often the user has set it, and to what. A Loader then takes that epoch next.
        self.set_by_user = 0, 0
        _every_epoch.add(self)

    def __int__(self) -> int:
        return int(self._shared.value) if get_worker_info() else self._number

    def set(self, number: int) -> None:
        self.claim()
        self._number = self._shared.value = checks.integer("epoch", number, 0)
        self.set_by_user = self.set_by_user[0] + 1, self._number

    def context(self, first_index: object = None) -> BatchContext:
        """The BatchContext of a batch that is asked for by indexing."""
        context = _current.get() or BatchContext(int(self))
        if type(first_index) is EpochIndex:
            return context._replace(epoch=first_index.epoch)
        return context

    def claim(self) -> None:
        """A rank that was handed the Dataset takes memory of its own, before it starts workers."""
        if self._owner != os.getpid() and not get_worker_info():
            self._shared, self._owner = RawValue("q", self._number), os.getpid()

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[int, Any], dict[str, Any]]:
        """A process that is being spawned shares the memory, and any other copy does not."""
        self.claim()
        shared = self._shared if get_spawning_popen() else None
        return type(self), (int(self), shared), {"set_by_user": self.set_by_user}


def _claim_all() -> None:
    for epoch in list(_every_epoch):
        epoch.claim()


_every_epoch: weakref.WeakSet[Epoch] = weakref.WeakSet()
os.register_at_fork(before=_claim_all)


class _LoaderEpoch(int):
    """An epoch that a Loader gave to a sampler, and not its user."""


class EpochSetter:
    """Tells the parts of a Loader their epoch, and notices when the user tells one of them.

    Even the number that it already has counts: `sampler.set_epoch(0)` after a peek starts again.
    """

    def __init__(self, epochs: list[Epoch], samplers: list[Any], datasets: list[Any]) -> None:
        self._epochs, self._samplers, self._datasets = epochs, samplers, datasets

    def set(self, number: int) -> None:
        self._seen = [epoch.set_by_user for epoch in self._epochs]
        for part in self._samplers + self._datasets:
            part.set_epoch(number)
        for sampler in self._samplers:
            if "epoch" in getattr(sampler, "__dict__", ()):
                sampler.epoch = _LoaderEpoch(number)
        for epoch, asked in zip(self._epochs, self._seen):
            epoch.set_by_user = (
                asked  # Another Loader of this Dataset must not take it for the user's.
            )

    def set_by_user(self) -> int | None:
        """The epoch that the user has set since the last `set`, if any."""
        numbers = [
            e.set_by_user[1] for e, seen in zip(self._epochs, self._seen) if e.set_by_user != seen
        ]
        numbers += (s.epoch for s in self._samplers if "epoch" in getattr(s, "__dict__", ()))
        return next((n for n in numbers if not isinstance(n, _LoaderEpoch | None)), None)
