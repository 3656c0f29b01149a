"""From the names in a Dataset's `fields=` to fields."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from framestore.common import text
from framestore.common.names import digest
from framestore.common.shapes import Ints
from framestore.errors import InputError, OptionError, UnknownNameError
from framestore.format import contents, layout
from framestore.format.contents import Column
from framestore.sampling import crops
from framestore.sampling.crops import Crop
from framestore.store import fields, meta_fields, timing
from framestore.store.audio import Audio
from framestore.store.fields import Camera, Field
from framestore.store.selection import Selection

FieldsOption = Iterable[str] | Mapping[str, str]
CropsOption = Crop | Mapping[str, Crop] | None  # One for all cameras, or by name in the sample.
_MOST_SHOWN = 40


def cropped(crop: CropsOption, name: str, camera: str | None = None) -> Camera:
    """The camera that has this name in a sample."""
    if not isinstance(crop, Mapping):
        return Camera(crop, camera)
    return Camera(crop.get(name), camera, None if name == "frames" else _salt(name))


def _salt(*names: object) -> int:
    return int(digest(names)[:15], 16)


def resolve(
    selection: Selection,
    wanted: FieldsOption,
    taken: Collection[str],
    crop: CropsOption,
    crosses_videos: bool = False,
    audio: Audio | None = None,
) -> dict[str, Field]:
    """By their names in a sample, which must not be among those `taken`.

    `audio` is the samples' sound, if they can have any.
    """
    if not (pairs := _pairs(wanted)):
        return {}
    arrays = selection.arrays()
    offered = ["key", "audio", "affine", *(f"meta.{name}" for name in meta_fields.names(selection))]
    offered += sorted({f"arrays.{name}" for held in arrays.values() for name in held})
    offered += (f"cameras.{name}" for name in selection.camera_names())
    chosen = _full_names(pairs, isinstance(wanted, Mapping), dict.fromkeys(offered), taken)
    in_meta = [full.removeprefix("meta.") for full in chosen.values() if full.startswith("meta.")]
    meta = meta_fields.columns(selection, in_meta)
    found: dict[str, Field] = {}
    for name, full in chosen.items():
        prefix, _, rest = full.partition(".")
        if prefix == "meta":
            found[name] = meta_fields.field(rest, *meta[rest], crosses_videos)
        elif prefix == "arrays":
            found[name] = _array_field(rest, selection.array_column(rest, arrays))
        elif prefix == "cameras":
            selection.require_camera(rest)
            found[name] = fields.pixels(cropped(crop, name, rest))
        elif full == "affine":
            _require_scaling(selection)
            camera = cropped(crop, _first_camera(selection, chosen, taken))
            found[name] = fields.affine(camera, crosses_videos)
        else:
            found[name] = _key_or_audio(selection, full, crosses_videos, audio)
        if full == "audio" and f"{name}_length" in chosen:
            raise OptionError(f"A batch with sound has its own '{name}_length'. Use another name.")
    return found


def cameras_and_arrays(selection: Selection, taken: Collection[str]) -> dict[str, str]:
    """A step's fields by default. Arrays whose names are `taken` are left out."""
    wanted = {name: f"cameras.{name}" for name in selection.camera_names()}
    for name in sorted({name for held in selection.arrays().values() for name in held}):
        if name in wanted:
            raise OptionError(
                f"{name!r} is both a camera and an array. Choose with a dict, as in "
                f"fields={ {name: wanted[name]} }."
            )
        if name not in taken:
            wanted[name] = f"arrays.{name}"
    return wanted


def view_fields(selection: Selection, views: Mapping[str, Any]) -> dict[str, Field]:
    """More crops of a sample's frames, each with a draw of its own."""
    if not isinstance(views, Mapping) or not all(isinstance(name, str) for name in views):
        raise OptionError(f'views must be a dict such as {{"local": [crop] * 8}}; got {views!r}.')
    found: dict[str, Field] = {}
    for name, option in views.items():
        listed = option if isinstance(option, list) else [option]
        if option is listed and not (listed and all(isinstance(c, Crop) for c in listed)):
            raise OptionError(
                f"The view {name!r} must be a crop, a (height, width) tuple, or a list of crops "
                f"such as [fs.RandomCrop(96)] * 8; got {option!r}."
            )
        parts = [Camera(crops.parse(c), None, _salt(name, n)) for n, c in enumerate(listed)]
        if any(part.crop and part.crop.views > 1 for part in parts):
            raise OptionError(f"ThreeCrop makes three samples, so it cannot be the view {name!r}.")
        stored = np.array(list(selection.sizes()))
        if len({part.crop.sizes(stored).tobytes() for part in parts if part.crop}) > 1:
            raise OptionError(
                f"The crops of the view {name!r} differ in size. Give each size a view of its own."
            )
        found[name] = fields.views(tuple(parts)) if option is listed else fields.pixels(parts[0])
    return found


def offset_fields(
    chosen: Mapping[str, Field], offsets: Mapping[str, Ints], pads: bool
) -> dict[str, Field]:
    """`chosen`, with a time axis for those that have `offsets`, each followed by its mask."""
    movable = [name for name, field in chosen.items() if field.rows]
    for name in offsets:
        if name not in movable:
            raise UnknownNameError(
                f"offsets names {name!r}, which is no camera or array of the sample. It has "
                f"{text.some(map(repr, movable), _MOST_SHOWN) or 'none'}."
            )
        if f"{name}_mask" in chosen:
            raise OptionError(
                f"With offsets, {name!r} has a mask called '{name}_mask', and so has a field. Give "
                "that another name with a dict in fields."
            )
    found: dict[str, Field] = {}
    for name, field in chosen.items():
        found[name] = field
        if name in offsets:
            found[name] = fields.at_offsets(field, offsets[name], pads)
            found[f"{name}_mask"] = fields.offsets_mask(offsets[name])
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
        spellings = source, f"meta.{source}", f"arrays.{source}", f"cameras.{source}"
        meanings = [full for full in spellings if full in offered]
        if renames and source in offered:
            meanings = [source]
        elif source in taken:
            raise _already_there(source, [m for m in meanings if m != "cameras.frames"])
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


def _first_camera(selection: Selection, chosen: Mapping[str, str], taken: Collection[str]) -> str:
    """Its name in the sample: "frames", except in a step."""
    full = f"cameras.{selection.camera or selection.camera_names()[0]}"
    names = (name for name in chosen if chosen[name] == full and "frames" not in taken)
    return next(names, "frames")


def _require_scaling(selection: Selection) -> None:
    unknown = np.isnan(selection.snapshot.index.numbers("scale_x")[selection.ids])
    if unknown.any():
        raise InputError(
            f"{selection.key(int(unknown.argmax()))!r} was stored by framestore 0.1, which did not "
            'record the scaling that "affine" needs. Build the videos into a new store.'
        )


def _key_or_audio(
    selection: Selection, name: str, crosses_videos: bool, audio: Audio | None
) -> Field:
    if crosses_videos:
        fix = "Look it up with store.by_id(video_id).key."
        if name == "audio":
            fix = 'Use a ClipDataset with sampling="sliding".'
        raise OptionError(f'A sample of stripes crosses videos, so it has no "{name}". {fix}')
    if name == "key":
        return fields.of_video(None, fields.keys, per_frame=False)
    if audio is None:
        raise OptionError('A step is an instant, so it has no "audio". Use a ClipDataset.')
    timing.sound_format(selection.snapshot.manifest.settings)
    return Field("audio", audio.rows, audio.values)


def _array_field(name: str, column: Column) -> Field:
    if column.dtype == contents.TEXT:
        return fields.text_array(name)
    return fields.array(f"{layout.ARRAYS}/{name}", column.dtype)
