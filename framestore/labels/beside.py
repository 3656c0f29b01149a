"""The part of a video's meta that its sidecars give. It outlasts a change of label files."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from framestore.labels.files import VideoLabels

Meta = dict[str, Any]


def encoded(meta: Meta) -> str | None:
    return json.dumps(meta, default=str) if meta else None


def _decoded(cell: str | None) -> Meta:
    return dict(json.loads(cell or "{}"))


def carried_over(said: VideoLabels, earlier: str | None, names: Collection[str]) -> VideoLabels:
    """With those of the `earlier` meta's members that came from sidecars."""
    if not names or said.meta == earlier:
        return said
    theirs = {name: value for name, value in _decoded(earlier).items() if name in names}
    return said._replace(meta=encoded(_decoded(said.meta) | theirs))


def renewed(
    cells: Mapping[str, str | None], fresh: Mapping[str, Meta], names: Collection[str]
) -> tuple[dict[str, str | None], list[str]]:
    """Put `fresh` in the place of the members `names`. Returns the cells and the new names."""
    joined, theirs, others = {}, set(names), set[str]()
    for key, meta in fresh.items():
        rest = {name: value for name, value in _decoded(cells[key]).items() if name not in names}
        joined[key] = encoded(rest | meta)
        theirs.update(meta)
        others.update(rest)
    # A name that label files use as well is never taken away for a sidecar's lacking it.
    return joined, sorted(theirs - others)
