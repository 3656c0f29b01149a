"""A Dataset's epoch, which its DataLoader's workers see and no other process can change."""

import os
import weakref
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

_slots: dict[int, Iterator[Tensor]] = {}  # By process.


def _slot(value: int) -> Tensor:
    """Shared memory takes a file descriptor, so many Datasets divide one block of it."""
    slot = next(_slots.get(os.getpid(), iter(())), None)
    if slot is None:
        block = torch.zeros(64, dtype=torch.int64, device="cpu").share_memory_()
        _slots[os.getpid()] = iter(block.unbind())
        return _slot(value)
    return slot.fill_(value)


class SharedEpoch:
    """Persistent workers see a new epoch only through shared memory."""

    def __init__(self, value: int = 0) -> None:
        self._slot, self._owner = _slot(value), os.getpid()
        _all.add(self)

    def __int__(self) -> int:
        return int(self._slot)

    def set(self, value: int) -> None:
        self.claim()
        self._slot.fill_(value)

    def claim(self) -> None:
        """A rank that was handed the Dataset takes a slot of its own, before it starts workers."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._slot, self._owner = _slot(int(self)), os.getpid()

    def __getstate__(self) -> tuple[Tensor, int]:
        self.claim()
        return self._slot, self._owner

    def __setstate__(self, state: tuple[Tensor, int]) -> None:
        self._slot, self._owner = state
        if not self._slot.is_shared():  # After a plain pickle or a deep copy.
            self._slot, self._owner = _slot(int(self)), os.getpid()
        _all.add(self)


def _claim_all() -> None:
    for epoch in list(_all):
        epoch.claim()


_all: weakref.WeakSet[SharedEpoch] = weakref.WeakSet()
os.register_at_fork(before=_claim_all)


class Stamped(int):
    """An index that takes its pass's epoch along to the workers.

    A resumed Lightning run calls set_epoch when workers have already read the first steps.
    """

    epoch: int

    @classmethod
    def of(cls, index: int, epoch: int) -> "Stamped":
        stamped = cls(index)
        stamped.epoch = epoch
        return stamped
