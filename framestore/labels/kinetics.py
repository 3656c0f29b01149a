"""Kinetics' file names, `{youtube_id}_{start:06}_{end:06}.mp4`, which identify a clip anywhere."""

import re

from framestore.errors import InputError
from framestore.labels import files

ID, TIMES = "youtube_id", ("time_start", "time_end")
_CLIP = re.compile(r"(.+)_([0-9]{6})_([0-9]{6})")
_ID_LENGTH = 11
_MOST_SECONDS = 60  # So that a camera's `door_240131_235959` is no clip.


def file_name(place: str, youtube_id: str, times: list[str | None]) -> str:
    start, end = (files.integer(time or "") for time in times)
    if start is None or end is None:
        raise InputError(f"{place}: time_start and time_end are {times}. Give whole seconds.")
    return f"{youtube_id}_{start:06}_{end:06}.mp4"


def without_times(stem: str) -> str | None:
    """`a/xyz` for `a/xyz_000020_000030`; None for what is not named like a clip."""
    found = _CLIP.fullmatch(stem)
    return found[1] if found and 0 < int(found[3]) - int(found[2]) <= _MOST_SECONDS else None


def clip(key: str, has_id_column: bool) -> str | None:
    """The name that all copies of this video share, if it is surely one of Kinetics'."""
    name = files.stem(key).rpartition("/")[2]
    found = _CLIP.fullmatch(name)
    return name if found and (has_id_column or len(found[1]) == _ID_LENGTH) else None
