"""The way to the device: a batch is pinned, and then copied on a side stream."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from framestore.errors import OptionError
from framestore.training.memory import map_leaves, map_tensors
from framestore.training.pipeline import ordered_map


def parse(device: Any) -> torch.device | None:
    """None stands for the CPU, where batches are anyway."""
    if device is None:
        return None
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(
            f'device must be a torch device, such as "cuda" or "cuda:1"; got {device!r}.'
        ) from error
    if parsed.type == "cuda" and (parsed.index or 0) >= (gpus := torch.cuda.device_count()):
        raise OptionError(f"device is {str(parsed)!r}, but torch finds {gpus} GPUs. Leave it out.")
    return None if parsed.type == "cpu" else parsed


def thread_setup(pins: bool) -> Callable[[], None]:
    """A function that gives a new thread this one's CUDA device. It would start on GPU 0."""
    current = torch.cuda.current_device() if pins or torch.cuda.is_initialized() else 0
    # To set GPU 0 again would make a context there, even for a caller that uses only another.
    return partial(torch.cuda.set_device, current) if current else lambda: None


def deliver(
    batches: Generator[Any, None, None], device: torch.device | None, pins: bool
) -> Generator[Any, None, None]:
    """The batches on `device`. For CUDA, `pins` must be true."""
    with closing(batches):
        if pins:
            yield from _through_pinned_memory(batches, device)
        elif device is not None:
            yield from (map_tensors(lambda tensor: tensor.to(device), batch) for batch in batches)
        else:
            yield from batches


def _through_pinned_memory(
    batches: Iterator[Any], device: torch.device | None
) -> Generator[Any, None, None]:
    """One thread pins the next batch and, if there is a GPU to go to, copies it."""
    gpu = torch.cuda.current_device() if device is None or device.index is None else device.index
    stream = None if device is None else _side_stream(gpu)
    torch.get_num_threads()  # Fixes this thread's number, before the new one changes the default.

    def set_up() -> None:
        torch.set_num_threads(1)  # As in DataLoader: a copy must not take all the cores.
        torch.cuda.set_device(gpu)
        if stream is not None:
            torch.cuda.set_stream(stream)

    with ordered_map(partial(_transfer, stream), batches, 1, lambda: 2, set_up) as transferred:
        for batch in (future.result() for future in transferred):
            yield batch if stream is None else map_tensors(_record_stream, batch)


@cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """One for all passes, since torch caches the device's memory for each stream apart."""
    return torch.cuda.Stream(gpu)


def _transfer(stream: torch.cuda.Stream | None, batch: Any) -> Any:
    sources = map_leaves(_pin, batch)
    if stream is None:
        return sources
    batch = map_tensors(lambda tensor: tensor.to(stream.device, non_blocking=True), sources)
    # Waiting here holds `sources` until the copies are done, so nothing can reuse its memory, and
    # the caller's stream has nothing to wait for.
    copied = torch.cuda.Event(blocking=True)  # It sleeps, where the default would spin.
    copied.record(stream)
    copied.synchronize()
    return batch


def _pin(value: Any, name: object) -> Any:
    """As with DataLoader, a batch of the user's own class may have a `pin_memory` method."""
    if isinstance(value, Tensor) and not value.is_cpu:
        return value
    return value.pin_memory() if hasattr(type(value), "pin_memory") else value


def _record_stream(tensor: Tensor) -> Tensor:
    """The side stream owns its memory, and must not reuse it while the caller's stream reads it."""
    tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return tensor
