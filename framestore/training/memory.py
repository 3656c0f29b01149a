"""Where a batch's memory comes from.

Page faults on fresh memory cost more than copying the pixels, so large buffers are recycled.
"""

import copy
import dataclasses
import fcntl
import math
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import get_worker_info

from framestore.common.shapes import Pixels

_LARGE = 1 << 18
_CACHE_LINE = 64
_MOST_SHARED = 8
_MAP_DESCRIPTOR = "_new_shared_fd_cpu"  # Private to torch, so it may go.


class Pool:
    """Hands out tensors, and uses a buffer again only after its last view is gone."""

    def __init__(self, spare: int, pinned: bool = False) -> None:
        # A finalizer can run in any thread at any moment, so there is no lock: deque is atomic.
        self._free: deque[Pixels] = deque(maxlen=spare)
        self._shared: deque[_Shared] = deque(maxlen=_MOST_SHARED)
        self.is_pinned = pinned

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        tensor = self.bytes([math.prod(shape) * dtype.itemsize or dtype.itemsize])[0]
        return tensor.view(dtype)[: math.prod(shape)].view(tuple(shape))

    def empty_like(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """With its axes in the same order in memory, and no gaps."""
        strides = torch.empty_like(tensor, device="meta").stride()
        return self.empty([tensor.numel()], dtype).as_strided(tensor.shape, strides)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._free.maxlen, self.is_pinned)

    def bytes(self, shape: Sequence[int]) -> tuple[Tensor, Pixels]:
        """A uint8 tensor, and an array to fill it through while the tensor is held."""
        size = math.prod(shape)
        if self.is_pinned or size < _LARGE:
            # torch recycles pinned memory itself, and waits for copies to the GPU before it does.
            tensor = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=self.is_pinned)
            return tensor, tensor.numpy()
        if get_worker_info() is not None:
            # Needs Linux and _MAP_DESCRIPTOR. Without them, torch copies the batch.
            with suppress(AttributeError, TypeError, OSError):
                return self._lend_shared(size, shape)
        array = self.array(shape)
        return torch.from_numpy(array), array

    def array(self, shape: Sequence[int]) -> Pixels:
        """Hold this very object while you use it, as a tensor does. NumPy's views of it do not."""
        size = math.prod(shape)
        buffer = self._take(size)
        array = buffer[:size].reshape(shape)
        weakref.finalize(array, self._recycle, buffer)
        return array

    def _take(self, size: int) -> Pixels:
        with suppress(IndexError):
            for _ in range(len(self._free)):
                buffer = self._free.pop()
                if size <= len(buffer) <= 2 * size:
                    return buffer
                self._free.appendleft(buffer)
        return self._allocate(size)

    def _allocate(self, size: int) -> Pixels:
        return aligned(size)

    def _recycle(self, buffer: Pixels) -> None:
        self._free.append(buffer)

    def _lend_shared(self, size: int, shape: Sequence[int]) -> tuple[Tensor, Pixels]:
        for shared in tuple(self._shared):
            if size <= len(shared.pixels) <= 2 * size:
                with suppress(BlockingIOError):
                    return shared.lend(shape)
        shared = _Shared(size)
        lent = shared.lend(shape)
        self._shared.append(shared)
        return lent


COMMON = Pool(spare=3)  # For all that is not read by a Loader, which has its own.
scratch = Pool(spare=4).array  # For the steps of an augmentation.
_current: ContextVar[Pool] = ContextVar("framestore.pool", default=COMMON)


def current_pool() -> Pool:
    return _current.get()


@contextmanager
def use_pool(pool: Pool) -> Iterator[None]:
    """Give `pool` to `collate` in this block, which a user's `collate_fn` may be calling."""
    token = _current.set(pool)
    try:
        yield
    finally:
        _current.reset(token)


class _Shared:
    """Memory in which a DataLoader's worker passes a batch to the main process, with no copy.

    Each loan opens it anew and locks it. Linux keeps that lock until the last descriptor and the
    last map that came from that opening are gone, in every process: just when it is free again.
    """

    def __init__(self, size: int) -> None:
        self._fd = os.memfd_create("framestore-batch")
        weakref.finalize(self, os.close, self._fd)
        os.ftruncate(self._fd, size)
        self.pixels = np.frombuffer(mmap.mmap(self._fd, size), np.uint8)  # Stays free of faults.

    def lend(self, shape: Sequence[int]) -> tuple[Tensor, Pixels]:
        """BlockingIOError if the last loan is still held."""
        size = math.prod(shape)
        with open(f"/proc/self/fd/{self._fd}", "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            storage = getattr(torch.UntypedStorage, _MAP_DESCRIPTOR)(file.fileno(), size)
        tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).view(tuple(shape))
        return tensor, self.pixels[:size].reshape(shape)


def map_leaves(function: Callable[[Any, Any], Any], value: Any, name: Any = None) -> Any:
    """A copy of a batch's mappings, lists, tuples and dataclasses, of the same types.

    Each value in them is replaced by `function(value, the nearest key or field that it is under)`.
    """
    if isinstance(value, Tensor | str):
        return function(value, name)
    if isinstance(value, Mapping):
        return _with_items(value, {key: map_leaves(function, value[key], key) for key in value})
    if isinstance(value, PackedSequence):  # Its batch sizes must stay on the CPU.
        data, sizes, *orders = value
        return PackedSequence(function(data, name), sizes, *map_leaves(function, orders, name))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(partial(map_leaves, function), value, value._fields))
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item, name) for item in value]
        return items if isinstance(value, list) else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        clone = copy.copy(value)  # `replace` would run `__post_init__` again.
        for field in dataclasses.fields(value):
            item = map_leaves(function, getattr(value, field.name), field.name)
            object.__setattr__(clone, field.name, item)
        return clone
    return function(value, name)


def _with_items(mapping: Any, items: dict[Any, Any]) -> Any:
    if isinstance(mapping, MutableMapping):  # A copy keeps its attributes.
        clone = copy.copy(mapping)
        for key, item in items.items():
            clone[key] = item
        return clone
    try:
        return type(mapping)(items)
    except TypeError:
        return items


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """`value` with `function` applied to the tensors that `map_leaves` finds."""
    return map_leaves(lambda leaf, _: function(leaf) if isinstance(leaf, Tensor) else leaf, value)


def aligned(size: int) -> Pixels:
    """Bytes that start on a cache line, from NumPy, whose allocator gets huge pages.

    Left alone they start 16 bytes into a page. AMD's processors copy several times slower to an
    address just past the source's place in its page, and a strided read meets that often.
    """
    block = np.empty(size + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:size]
