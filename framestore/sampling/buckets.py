"""Batches of samples that have one frame size and similar lengths."""

from collections.abc import Iterator

import numpy as np

from framestore.common.shapes import Ints
from framestore.sampling import draws

_JITTER = 0.02


def batches(
    lengths: Ints,
    sizes: Ints,
    *,
    batch_size: int | None,
    max_frames: int | None,
    coordinates: tuple[int, int] | None,
    drop_last: bool,
    ranks: int,
) -> list[Ints]:
    """A multiple of `ranks` batches, shuffled by (seed, epoch) if `coordinates` are given.

    Their number is the same in every epoch.
    """
    order, keys = np.arange(len(lengths)), lengths.astype(np.float64)
    if coordinates:
        order = draws.permutation(len(lengths), *coordinates, draws.TIES)
        # Jitter the lengths, so that batches differ between epochs. Under a budget of frames that
        # would change their number.
        if batch_size:
            keys *= 1 + _JITTER * draws.uniform(draws.mix(*coordinates, draws.ORDER, order))
    order = order[np.argsort(sizes[order], kind="stable")]
    found: list[Ints] = []
    for group in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        if batch_size and drop_last:  # Before sorting, or the longest would always be left out.
            group = group[: len(group) - len(group) % batch_size]
        group = group[np.argsort(keys[group], kind="stable")]
        if batch_size:
            found += (group[i : i + batch_size] for i in range(0, len(group), batch_size))
        elif max_frames:
            found += _within(max_frames, group, lengths)
    if not drop_last:
        _even_out(found, ranks)
    if coordinates:
        found = [found[i] for i in draws.permutation(len(found), *coordinates, draws.BATCHES)]
    return found[: len(found) - len(found) % ranks]


def _within(max_frames: int, ascending: Ints, lengths: Ints) -> Iterator[Ints]:
    stop = len(ascending)
    while stop:
        start = max(stop - max_frames // lengths.item(ascending[stop - 1]), 0)
        yield ascending[start:stop]
        stop = start


def _even_out(found: list[Ints], ranks: int) -> None:
    """Halve the largest batches until each rank has as many. Only single samples are repeated."""
    while len(found) % ranks:
        largest = max(range(len(found)), key=lambda i: len(found[i]))
        batch = found[largest]
        found[largest : largest + 1] = (
            np.array_split(batch, 2) if len(batch) > 1 else [batch, batch]
        )
