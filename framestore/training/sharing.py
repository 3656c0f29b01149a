"""How a batch gets from a worker to the Loader's process.

Pixels are decoded straight into a shared buffer, which each process maps once and which is then
lent again and again. All else is pickled, small tensors too, so that to keep a batch's labels does
not keep its pixels.
"""

import copyreg
import io
import os
import pickle
import tempfile
import weakref
from collections import deque
from itertools import count
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from framestore.common.shapes import Pixels
from framestore.training.memory import Pool
from framestore.training.sample import Sample

T = TypeVar("T")
_SPARE = 16  # Buffers: enough for the batches that come back at once, with a few cameras each.
_MOST_NEW = 32  # Buffers that hold a descriptor until they are sent. More tensors are pickled.
Release = tuple[int, bool]  # A handle's number, and whether its buffer may be written to again.
_forks = 0  # Of this process.


class _NewBuffer(NamedTuple):
    number: int
    size: int
    descriptor: int


class BufferHandle(NamedTuple):
    """A tensor's bytes in a shared buffer, which is not used again until this is released."""

    number: int
    buffer: int
    size: int


class SharedPool(Pool):
    """Its buffers are files with no name, so they need no /dev/shm and cannot be left behind."""

    def __init__(self) -> None:
        super().__init__(_SPARE)
        self.numbers: dict[int, int] = {}  # Of the buffers, by their addresses.
        self.reusable: set[int] = set()
        # The changes that the other process has yet to hear of.
        self.new: deque[_NewBuffer] = deque()
        self.freed: deque[int] = deque()
        self._count = count()

    def _allocate(self, size: int) -> Pixels:
        if len(self.new) >= _MOST_NEW:
            return super()._allocate(size)
        descriptor, number = _unnamed_file(), next(self._count)
        os.ftruncate(descriptor, size)
        buffer = _mapped(descriptor, size)
        self.numbers[buffer.ctypes.data] = number
        self.reusable.add(number)
        self.new.append(_NewBuffer(number, size, descriptor))
        weakref.finalize(buffer, self._forget, buffer.ctypes.data)
        return buffer

    def _recycle(self, buffer: Pixels) -> None:
        if self.numbers.get(buffer.ctypes.data) in self.reusable:
            super()._recycle(buffer)

    def _forget(self, address: int) -> None:
        number = self.numbers.pop(address)
        self.reusable.discard(number)
        self.freed.append(number)


class Sender:
    """The worker's end."""

    def __init__(self, connection: Connection) -> None:
        self.pool, self._connection = SharedPool(), connection
        self._lent: dict[int, Tensor] = {}
        self._count = count()

    def pack(self, batch: Any) -> bytes:
        file = io.BytesIO()
        _Pickler(file, self).dump(batch)
        return file.getvalue()

    def send(self, packed: bytes) -> None:
        # In this order, no buffer is reported as freed before it is reported as new.
        freed, new = _drained(self.pool.freed), _drained(self.pool.new)
        self._connection.send((packed, new, freed))
        for buffer in new:
            send_handle(self._connection, buffer.descriptor, None)
            os.close(buffer.descriptor)
            _keep_blocking(self._connection)

    def release(self, released: list[Release]) -> None:
        for number, is_reusable in released:
            tensor = self._lent.pop(number)
            if not is_reusable:
                self.pool.reusable -= {self._buffer_of(tensor)}

    def describe(self, value: Any) -> tuple[Any, ...] | None:
        """The arguments of `Receiver.tensor`, or None to leave the value to pickle."""
        if not _is_plain_tensor(value):
            return None
        tensor = value
        if self._buffer_of(value) is None:  # The pool shares it if it is large.
            tensor = self.pool.empty_like(value, value.dtype).copy_(value)
        storage, buffer = tensor.untyped_storage(), self._buffer_of(tensor)
        data: BufferHandle | bytearray
        if buffer is None:
            data = bytearray(tensor.new_empty(0, dtype=torch.uint8).set_(storage).numpy().data)
        else:
            data = BufferHandle(next(self._count), buffer, storage.nbytes())
            self._lent[data.number] = tensor
        view = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return data, tensor.dtype, view, vars(value)

    def _buffer_of(self, tensor: Tensor) -> int | None:
        return self.pool.numbers.get(tensor.untyped_storage().data_ptr())


class Receiver:
    """The Loader's end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffers: dict[int, Pixels] = {}
        self._released: deque[Release] = deque()

    def receive(self) -> Any:
        packed, new, freed = self._connection.recv()
        for buffer in new:
            with open(recv_handle(self._connection), "rb", buffering=0) as file:
                self._buffers[buffer.number] = _mapped(file.fileno(), buffer.size)
            _keep_blocking(self._connection)
        for number in freed:
            del self._buffers[number]
        return _Unpickler(packed, self).load()

    def released(self) -> list[Release]:
        """The handles whose last view has gone since the last call."""
        return _drained(self._released)

    def close(self) -> None:
        """Batches that are still held stay valid."""
        self._connection.close()
        self._buffers.clear()

    def tensor(
        self,
        data: BufferHandle | bytearray,
        dtype: torch.dtype,
        view: Any,
        attributes: dict[str, Any],
    ) -> Tensor:
        if isinstance(data, BufferHandle):
            lease = self._buffers[data.buffer][: data.size]
            weakref.finalize(lease, _release, self._released, data.number, _forks)
            flat = torch.from_numpy(lease).view(dtype)
        else:
            flat = torch.frombuffer(data, dtype=dtype)
        tensor = flat.as_strided(*view)
        vars(tensor).update(attributes)
        return tensor


def _release(released: deque[Release], number: int, forks: int) -> None:
    """A child that was forked while the tensor was held has it too, for as long as it likes."""
    released.append((number, forks == _forks))


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, sender: Sender) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._sender = sender
        self.dispatch_table = {**copyreg.dispatch_table, Sample: _reduce_sample}

    def persistent_id(self, value: Any) -> Any:
        return self._sender.describe(value)


def _reduce_sample(sample: Sample) -> tuple[Any, ...]:
    return Sample.of, (dict(sample), sample.sample_spec)


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: bytes, receiver: Receiver) -> None:
        super().__init__(io.BytesIO(packed))
        self._receiver = receiver

    def persistent_load(self, described: Any) -> Tensor:
        return self._receiver.tensor(*described)


def _is_plain_tensor(value: Any) -> bool:
    """Whether its bytes, type and strides say all there is to say."""
    if type(value) is not Tensor or not value.is_cpu or value.layout != torch.strided:
        return False
    is_special = value.requires_grad or value.is_nested or value.is_quantized
    return not is_special and value.numel() > 0


def _keep_blocking(connection: Connection) -> None:
    """After `socket.setdefaulttimeout`, to pass a descriptor makes a connection non-blocking."""
    os.set_blocking(connection.fileno(), True)


def _unnamed_file() -> int:
    if hasattr(os, "memfd_create"):  # Only on Linux.
        return os.memfd_create("framestore-batch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _mapped(descriptor: int, size: int) -> Pixels:
    """Python's own `mmap` would keep a descriptor open for each batch that is held."""
    path = f"/dev/fd/{descriptor}"
    return torch.from_file(path, shared=True, size=size, dtype=torch.uint8, device="cpu").numpy()


def _drained(items: deque[T]) -> list[T]:
    """Other threads may append meanwhile."""
    return [items.popleft() for _ in range(len(items))]
