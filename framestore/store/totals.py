"""Sums over the rows of an index."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa


class Totals(NamedTuple):
    frames: int
    bytes: int
    sizes: dict[str, int]
    rates: dict[str, int]


def totals(table: pa.Table) -> Totals:
    sizes = Counter(zip(table["width"].to_pylist(), table["height"].to_pylist()))
    rates = Counter(table["fps"].to_numpy().round(2).tolist())
    return Totals(
        int(table["frames"].to_numpy().sum()),
        int(table["bytes"].to_numpy().sum()),
        {f"{width}x{height}": n for (width, height), n in sizes.most_common()},
        {f"{rate:g}": n for rate, n in rates.most_common()},
    )
