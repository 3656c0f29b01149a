"""From the names in a Dataset's `fields=` to fields."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common import text
from framestore.errors import OptionError, UnknownNameError
from framestore.store import sound
from framestore.store.fields import affine, arrays, meta
from framestore.store.fields.audio import Audio, Spacing
from framestore.store.fields.built_in import BuiltIn, built_in
from framestore.store.fields.field import Field
from framestore.store.located import Located
from framestore.store.selection import Selection

FieldsOption = Iterable[str] | Mapping[str, str]
_MOST_SHOWN = 40


def resolve(
    selection: Selection, wanted: FieldsOption, spacing: Spacing | None
) -> dict[str, Field]:
    """By their names in a sample. Stripes, whose samples cross videos, have no `spacing`."""
    if not (pairs := _pairs(wanted)):
        return {}
    offered = _offered(selection, spacing)
    taken = {"frames", "length", *built_in(spacing is None)}
    fields = {}
    for name, source in pairs.items():
        meanings = [
            full for full in (source, f"meta.{source}", f"arrays.{source}") if full in offered
        ]
        if isinstance(wanted, Mapping) and source in offered:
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
        fields[name] = offered[meanings[0]]()
        if meanings == ["audio"] and (length := f"{name}_length") in pairs:
            raise OptionError(f"A batch with sound has its own {length!r}. Use another name.")
    return fields


def _pairs(wanted: Any) -> dict[str, str]:
    """The name in a sample, and what is asked for under it."""
    listed = (
        list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    )
    sources = list(wanted.values()) if isinstance(wanted, Mapping) else listed
    if not all(isinstance(name, str) for name in listed + sources):
        raise OptionError(
            'fields must be names, as in ["key"], or a dict that renames them, as in '
            f'{{"caption": "meta.label"}}; got {wanted!r}.'
        )
    return dict(zip(listed, sources))


def _offered(selection: Selection, spacing: Spacing | None) -> dict[str, Callable[[], Field]]:
    """By full name, what makes each field. That may still refuse."""
    stripes = spacing is None

    def key() -> Field:
        if stripes:
            raise OptionError(
                'A sample of stripes crosses videos, so it has no "key". Look it up with '
                "store.by_id(video_id).key."
            )
        return BuiltIn(False, _keys)

    def audio() -> Field:
        if spacing is None:
            raise OptionError(
                'A sample of stripes crosses videos, so it has no "audio". Use a ClipDataset with '
                'sampling="sliding".'
            )
        return Audio(*sound.rate_and_channels(selection.snapshot.manifest.settings), spacing)

    offered: dict[str, Callable[[], Field]] = {"key": key, "audio": audio}
    offered["affine"] = partial(affine.field, selection, stripes)
    for prefix, kind in (("meta", meta), ("arrays", arrays)):
        for name in kind.names(selection):
            offered[f"{prefix}.{name}"] = partial(kind.field, selection, name, stripes)
    return offered


def _keys(batch: Located) -> NDArray[Any]:
    return np.array([batch.selection.key(run.video) for run in batch.runs], object)


def _already_there(name: str, meanings: list[str]) -> OptionError:
    fix = "Leave it out of fields."
    if meanings:
        fix = f"Give yours another name with a dict, as in fields={ {f'my_{name}': meanings[0]} }."
    return OptionError(f"A sample or its batch already has {name!r}. {fix}")


def _unknown(source: str, offered: Iterable[str], taken: set[str]) -> UnknownNameError:
    bare = [full.split(".", 1)[-1] for full in offered]
    shown = [full if b in taken or bare.count(b) > 1 else b for full, b in zip(offered, bare)]
    return UnknownNameError(
        f"There is no field {source!r}. These videos have "
        f"{text.some(map(repr, shown), _MOST_SHOWN)}."
    )
