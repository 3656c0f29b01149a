"""Telling what kind of thing SOURCE is."""

import os
from collections.abc import Iterable
from pathlib import Path

from framestore.common.text import quoted
from framestore.errors import InputError, OptionError
from framestore.format import layout
from framestore.sources.discover import Files
from framestore.sources.found import Origin
from framestore.sources.lerobot.dataset import LeRobotSet
from framestore.sources.lerobot.info import is_lerobot
from framestore.sources.stored.selection import Stored
from framestore.store.framestore import FrameStore


def opened(source: str | FrameStore, store: Path) -> Origin:
    """For a build into `store`."""
    if isinstance(source, str):
        try:
            os.stat(source)
        except OSError as error:
            raise InputError(
                f"Cannot read SOURCE {quoted(source)}: {error.strerror}. "
                "Give a folder of videos, one video, a tar or a store."
            ) from error
        # A data set of videos may have a manifest.json of its own.
        marks = [os.path.exists(f"{source}/{name}") for name in (layout.MANIFEST, layout.JOURNAL)]
        if not (any(marks) and layout.names(Path(source, layout.SHARDS), layout.SHARD_NAME)):
            return Files(source)
        source = FrameStore(source)
    origin = Stored(source)
    if store.resolve().is_relative_to(Path(origin.name.removeprefix("file://")).resolve()):
        raise OptionError(
            f"STORE {quoted(store)} is its own SOURCE, or lies in it. Build into another folder."
        )
    return origin


def recognised(origin: Origin, names_files: bool, held: Iterable[str]) -> Origin:
    """A folder may be a LeRobot set, unless the command or the store's keys name files in it."""
    root = Path(origin.name)
    if not isinstance(origin, Files) or names_files or not is_lerobot(root):
        return origin
    if any(os.path.isfile(root / key) for key in held):
        return origin
    return LeRobotSet(origin.name)
