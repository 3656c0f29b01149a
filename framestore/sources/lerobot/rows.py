"""One episode's rows, out of a Parquet file that may hold thousands of episodes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from framestore.errors import BadVideoError
from framestore.sources.arrays import Array
from framestore.sources.file import FileVersion, InputFile
from framestore.sources.lerobot.info import Feature


class _FileLayout(NamedTuple):
    metadata: pq.FileMetaData
    group_starts: Array  # The first row of each row group, and then the count of rows.
    episodes: dict[int, range | None]  # Their rows. None if those are not in one run.


def read(path: str, episode: int, columns: Sequence[str]) -> pa.Table:
    version = InputFile(path).version()
    with _as_bad_video():
        layout = _layout(version)
        if episode not in layout.episodes:
            raise BadVideoError(f"it has no row whose episode_index is {episode}")
        if (rows := layout.episodes[episode]) is None:
            raise BadVideoError(f"other episodes' rows lie among those of episode {episode}")
        first, last = np.searchsorted(layout.group_starts, [rows[0], rows[-1]], "right") - 1
        groups = [_row_group(version, group, tuple(columns)) for group in range(first, last + 1)]
        return pa.concat_tables(groups).slice(rows.start - layout.group_starts[first], len(rows))


def episodes_in(path: str) -> Iterable[int]:
    with suppress(BadVideoError), _as_bad_video():  # An episode that needs the file says why.
        return _layout(InputFile(path).version()).episodes
    return ()


def forget_files() -> None:
    _layout.cache_clear()
    _row_group.cache_clear()


@contextmanager
def _as_bad_video() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BadVideoError(f"damaged, or no Parquet file ({cause})") from error


def _require(names: Sequence[str], columns: Sequence[str]) -> None:
    for name in columns:
        if name not in names:
            raise BadVideoError(f"it has no column {name!r}")


@lru_cache(32)
def _layout(version: FileVersion) -> _FileLayout:
    with pq.ParquetFile(version.file.path) as file:
        _require(file.schema_arrow.names, ["episode_index"])
        column = file.read(["episode_index"], use_threads=False)["episode_index"]
        metadata = file.metadata
    numbers = values(column, Feature("episode_index", "", "int64", (1,)))
    starts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1)).tolist()
    episodes: dict[int, range | None] = {}
    for start, stop in zip(starts, [*starts[1:], len(numbers)]):
        number = int(numbers[start])
        episodes[number] = None if number in episodes else range(start, stop)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return _FileLayout(metadata, np.cumsum([0, *sizes]), episodes)


@lru_cache(4)
def _row_group(version: FileVersion, group: int, columns: tuple[str, ...]) -> pa.Table:
    with pq.ParquetFile(version.file.path, metadata=_layout(version).metadata) as file:
        _require(file.schema_arrow.names, columns)
        return file.read_row_group(group, list(columns), use_threads=False)


def values(column: pa.ChunkedArray, feature: Feature) -> Array:
    """With the feature's type, and its shape for a row. Text is an array of `str`."""
    what, shape = f"its column {feature.key!r}", feature.column.shape
    flat, is_even = column.combine_chunks(), True
    while True:
        if isinstance(flat, pa.ExtensionArray):  # As Hugging Face's Array2D is.
            flat = flat.storage
        if flat.null_count:
            raise BadVideoError(f"{what} has empty cells")
        if not hasattr(flat.type, "value_field"):  # It is no kind of list.
            break
        is_even = is_even and len(pc.list_value_length(flat).unique()) <= 1
        flat = flat.flatten()
    if not is_even or len(flat) != len(column) * math.prod(shape):
        raise BadVideoError(f"{what} does not have the shape {list(feature.shape)} of info.json")
    try:
        wanted = "large_string" if feature.dtype == "string" else feature.dtype
        flat = flat.cast(pa.type_for_alias(wanted))
    except (pa.ArrowException, ValueError) as error:
        raise BadVideoError(
            f"{what} holds {flat.type}, which does not fit the {feature.dtype} of info.json"
        ) from error
    found: Array = flat.to_numpy(zero_copy_only=False)
    return found.reshape(len(column), *shape)
