"""A video's checksum, from the bytes that are stored."""

from collections.abc import Callable

import xxhash

from framestore.common.shapes import Ints
from framestore.format import layout
from framestore.format.shard import Shard, reading

_AT_ONCE = 4 << 20


def checksum(
    shard: Shard, table: Ints, frames: range, samples: range, advance: Callable[[int], None]
) -> str:
    """Of its chunks, then of its rows, filler too, in each other array. `advance` counts frames."""
    held, hashed = shard.contents, xxhash.xxh3_64()
    first, last = frames[0] // held.group, frames[-1] // held.group
    spans = {layout.FRAMES: (table.item(2 * first), int(table[2 * last : 2 * last + 2].sum()))}
    for name, column in held.columns.items():
        rows = samples if name == layout.AUDIO else range(frames[0], (last + 1) * held.group)
        spans[name] = rows.start * column.bytes, rows.stop * column.bytes
    total, done = sum(stop - start for start, stop in spans.values()), 0
    with reading(shard.storage, shard.name):
        for name, (start, stop) in spans.items():
            for offset in range(start, stop, _AT_ONCE):
                length = min(_AT_ONCE, stop - offset)
                hashed.update(shard.storage.read(shard.files[name][0], offset, length))
                advance(len(frames) * (done + length) // total - len(frames) * done // total)
                done += length
    return hashed.hexdigest()
