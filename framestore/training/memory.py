"""Where a batch's memory comes from.

Page faults on fresh memory cost as much as copying the pixels, so large buffers are recycled.
"""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from framestore.checks import Pixels

_LARGE = 1 << 18


class Pool:
    """Hands out tensors, and takes a buffer back only after its last view is gone."""

    def __init__(self, spare: int, pinned: bool = False) -> None:
        # A finalizer can run in any thread at any moment, so there is no lock: deque is atomic.
        self._free: deque[Pixels] = deque(maxlen=spare)
        self._pinned = pinned

    def empty(self, shape: Sequence[int], dtype: torch.dtype = torch.uint8) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if self._pinned:
            # torch recycles pinned memory itself, and waits for copies to the GPU before it does.
            return torch.empty(shape, dtype=dtype, pin_memory=True)
        if size < _LARGE:
            return torch.empty(shape, dtype=dtype)
        if get_worker_info() is not None:
            # A worker's batch must end up in shared memory, so it starts there.
            flat = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
        else:
            flat = self._recycled(size)
        return flat.view(dtype).view(tuple(shape))

    def _recycled(self, size: int) -> Tensor:
        buffer = self._take(size)
        lease = buffer[:size]  # The tensor's storage holds this very object, for all its views.
        weakref.finalize(lease, self._free.append, buffer)
        return torch.from_numpy(lease)

    def _take(self, size: int) -> Pixels:
        with suppress(IndexError):
            for _ in range(len(self._free)):
                buffer = self._free.pop()
                if size <= len(buffer) <= 2 * size:
                    return buffer
                self._free.appendleft(buffer)
        return np.empty(size, np.uint8)  # NumPy's allocator gets huge pages; torch's does not.
