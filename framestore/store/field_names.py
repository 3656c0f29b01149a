"""From the names in a Dataset's `fields=` to fields."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from framestore.common import text
from framestore.common.shapes import Ints
from framestore.errors import InputError, OptionError, UnknownNameError
from framestore.format import contents, layout
from framestore.format.contents import Column
from framestore.labels import cells
from framestore.sampling.crops import Crop
from framestore.store import fields, timing
from framestore.store.fields import Affine, ArrayRows, Audio, Field, FieldSpec, OfVideo
from framestore.store.selection import Selection

FieldsOption = Iterable[str] | Mapping[str, str]
_MOST_SHOWN = 40


class SampleShape(NamedTuple):
    """What the fields need to know of a Dataset's samples."""

    crop: Crop | None
    audio: Audio | None = None  # Their sound, unless they cross videos.
    time_axis: bool = True

    @property
    def crosses_videos(self) -> bool:
        return self.audio is None

    def of_slot(self, shape: tuple[int, ...]) -> FieldSpec:
        return FieldSpec("time" if self.time_axis else "stack", shape)

    def of_video(self, shape: tuple[int, ...]) -> FieldSpec:
        return self.of_slot(shape) if self.crosses_videos else FieldSpec("stack", shape)


def resolve(
    selection: Selection, wanted: FieldsOption, sample: SampleShape, taken: Collection[str]
) -> dict[str, Field]:
    """By their names in a sample, which must not be among those `taken`."""
    if not (pairs := _pairs(wanted)):
        return {}
    arrays = _arrays_by_video(selection)
    offered = ["key", "audio", "affine", *(f"meta.{name}" for name in _meta_names(selection))]
    offered += sorted({f"arrays.{name}" for held in arrays.values() for name in held})
    chosen = _full_names(pairs, isinstance(wanted, Mapping), dict.fromkeys(offered), taken)
    in_meta = [full.removeprefix("meta.") for full in chosen.values() if full.startswith("meta.")]
    meta = _meta_columns(selection, in_meta)
    found = {}
    for name, full in chosen.items():
        prefix, _, rest = full.partition(".")
        if prefix == "meta":
            found[name] = _meta_field(rest, *meta[rest], sample)
        elif prefix == "arrays":
            found[name] = _array_field(selection, rest, arrays, sample)
        else:
            found[name] = _other_field(selection, full, sample)
        if full == "audio" and f"{name}_length" in chosen:
            raise OptionError(f"A batch with sound has its own '{name}_length'. Use another name.")
    return found


def _pairs(wanted: Any) -> dict[str, str]:
    """The name in a sample, and what is asked for under it."""
    is_several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    listed = list(wanted) if is_several else [wanted]
    sources = list(wanted.values()) if isinstance(wanted, Mapping) else listed
    if not all(isinstance(name, str) for name in listed + sources):
        raise OptionError(
            'fields must be names, as in ["key"], or a dict that renames them, as in '
            f'{{"caption": "meta.label"}}; got {wanted!r}.'
        )
    return dict(zip(listed, sources))


def _full_names(
    pairs: dict[str, str], renames: bool, offered: Collection[str], taken: Collection[str]
) -> dict[str, str]:
    """For each name in a sample, the one of `offered` that is meant, such as "meta.caption"."""
    chosen = {}
    for name, source in pairs.items():
        spellings = source, f"meta.{source}", f"arrays.{source}"
        meanings = [full for full in spellings if full in offered]
        if renames and source in offered:
            meanings = [source]
        elif source in taken:
            raise _already_there(source, meanings)
        if not meanings:
            raise _unknown(source, offered, taken)
        if len(meanings) > 1:
            raise OptionError(
                f"The field {source!r} could be {' or '.join(map(repr, meanings))}. Choose with a "
                f"dict, as in fields={ {name: meanings[0]} }."
            )
        if name in taken:
            raise _already_there(name, meanings)
        chosen[name] = meanings[0]
    return chosen


def _already_there(name: str, meanings: list[str]) -> OptionError:
    fix = "Leave it out of fields."
    if meanings:
        fix = f"Give yours another name with a dict, as in fields={ {f'my_{name}': meanings[0]} }."
    return OptionError(f"A sample or its batch already has {name!r}. {fix}")


def _unknown(source: str, offered: Collection[str], taken: Collection[str]) -> UnknownNameError:
    bare = [full.split(".", 1)[-1] for full in offered]
    shown = (full if b in taken or bare.count(b) > 1 else b for full, b in zip(offered, bare))
    return UnknownNameError(
        f"There is no field {source!r}. These videos have "
        f"{text.some(map(repr, shown), _MOST_SHOWN)}."
    )


def _other_field(selection: Selection, name: str, sample: SampleShape) -> Field:
    """The key, the sound or the affine."""
    if name == "affine":
        unknown = np.isnan(selection.snapshot.index.numbers("scale_x")[selection.ids])
        if unknown.any():
            raise InputError(
                f"{selection.key(int(unknown.argmax()))!r} was stored by framestore 0.1, which did "
                'not record the scaling that "affine" needs. Build the videos into a new store.'
            )
        return Affine(sample.of_video((2, 3)), sample.crosses_videos, sample.crop)
    if sample.audio is None:
        fix = "Look it up with store.by_id(video_id).key."
        if name == "audio":
            fix = 'Use a ClipDataset with sampling="sliding".'
        raise OptionError(f'A sample of stripes crosses videos, so it has no "{name}". {fix}')
    if name == "key":
        return OfVideo(FieldSpec("list", types=("str",)), False, fields.keys)
    timing.sound_format(selection.snapshot.manifest.settings)
    return sample.audio


def _arrays_by_video(selection: Selection) -> dict[int, dict[str, Column]]:
    """The arrays of one video of each shard, by its position. The shard's others have the same."""
    index = selection.snapshot.index
    shards, positions = np.unique(index.shard[selection.ids], return_index=True)
    return {
        position: contents.decode_arrays(index.shard_row(shard)["arrays"])
        for shard, position in zip(shards.tolist(), positions.tolist())
    }


def _array_field(
    selection: Selection, name: str, arrays: dict[int, dict[str, Column]], sample: SampleShape
) -> Field:
    """Where videos differ in the array's type, the field has one that holds them all."""
    shapes: dict[tuple[int, ...], int] = {}
    for video, held in arrays.items():
        if name not in held:
            raise InputError(
                f"{selection.key(video)!r} has no array {name!r}. Select the videos that do: "
                f"store[[{name!r} in video.arrays for video in store]]."
            )
        shapes[held[name].shape] = video
    if len(shapes) > 1:
        (shape, one), (other_shape, other), *_ = shapes.items()
        raise InputError(
            f"The rows of the array {name!r} have the shape {shape} in {selection.key(one)!r} and "
            f"{other_shape} in {selection.key(other)!r}. Select the videos with one shape, or read "
            "video.arrays in a transform."
        )
    dtype = np.result_type(*{held[name].dtype for held in arrays.values()})
    return ArrayRows(sample.of_slot(next(iter(shapes))), f"{layout.ARRAYS}/{name}", dtype)


def _stored_meta(selection: Selection, ids: Ints) -> Iterator[dict[str, Any]]:
    for batch in cells.batches(selection.snapshot.index.table["meta"].take(ids)):
        yield from (json.loads(cell) if cell else {} for cell in batch)


def _meta_names(selection: Selection) -> list[str]:
    """The keys that the meta of any video of the selection has. It parses all their JSON."""
    metas = _stored_meta(selection, np.unique(selection.ids))
    stored = dict.fromkeys(name for meta in metas for name in meta)
    return list(stored | dict.fromkeys(selection.annotations.meta if selection.annotations else ()))


def _meta_columns(selection: Selection, names: list[str]) -> dict[str, tuple[pa.Array, Ints]]:
    """Each name's values, and the row in them of each video. The JSON is parsed once for all."""
    annotated = selection.annotations.meta if selection.annotations else {}
    columns = {}
    for name in annotated.keys() & names:
        column = annotated[name]
        if column.type == cells.JSON:  # The rows that are selected may have one type after all.
            column = cells.from_python(cells.to_python(column))
        columns[name] = column, np.arange(len(selection.ids))
    stored: dict[str, list[Any]] = {name: [] for name in names if name not in annotated}
    if stored:
        ids, rows = np.unique(selection.ids, return_inverse=True)
        for meta in _stored_meta(selection, ids):
            for name, values in stored.items():
                values.append(meta.get(name))
        columns |= {name: (cells.from_python(values), rows) for name, values in stored.items()}
    return columns


def _meta_field(name: str, column: pa.Array, rows: Ints, sample: SampleShape) -> Field:
    """Numbers, and lists of them with one shape, are int64, or floats with NaN where missing.

    The rest stay Python values, with None where missing.
    """
    if (numbers := _as_numbers(column)) is not None:
        spec = sample.of_video(numbers.shape[1:])
        return OfVideo(spec, sample.crosses_videos, partial(fields.numbers, numbers, rows))
    present = column.drop_null()
    if sample.crosses_videos:
        raise OptionError(
            f"In stripes a field has a number for each frame, and {name!r} holds values such as "
            f"{cells.value(present, 0)!r:.60}. Use a ClipDataset or a VideoDataset, or "
            "make it the label with store.annotate."
        )
    examples = cells.to_python(present if column.type == cells.JSON else present[:1])
    types = sorted({type(value).__name__ for value in [*examples, None]})
    spec = FieldSpec("list", types=tuple(types))
    return OfVideo(spec, False, partial(fields.objects, column, rows))


def _as_numbers(column: pa.Array) -> NDArray[Any] | None:
    """(rows, ...), if the column holds numbers or lists of them that have one shape."""
    if cells.is_number(column) or pa.types.is_boolean(column.type):
        if column.null_count and not _fits_floats(column.drop_null().to_numpy(False)):
            return None
        if column.null_count or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64(), safe=False)
        numbers: NDArray[Any] = column.to_numpy(zero_copy_only=False)
        fits = numbers.dtype.kind in "iu" and numbers.max(initial=0) < 2**63
        return numbers.astype(np.int64, copy=False) if fits else numbers
    if not cells.is_list(column):
        return None
    items, lengths = cells.flattened(column.drop_null())
    if not len(items) or (lengths != lengths[0]).any() or (inner := _as_numbers(items)) is None:
        return None
    inner = inner.reshape(len(lengths), -1, *inner.shape[1:])
    if not column.null_count:
        return inner
    if not _fits_floats(inner):
        return None
    numbers = np.full((len(column), *inner.shape[1:]), np.nan)
    numbers[column.is_valid().to_numpy(zero_copy_only=False)] = inner
    return numbers


def _fits_floats(numbers: NDArray[Any]) -> bool:
    """False for integers, such as ids, that float64 would round."""
    if numbers.dtype.kind not in "iu":
        return True
    return int(numbers.min(initial=0)) >= -(2**53) and int(numbers.max(initial=0)) <= 2**53
