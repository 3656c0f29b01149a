"""A LeRobot data set as SOURCE."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from framestore.common import text
from framestore.errors import InputError, OptionError, warn_at_caller
from framestore.format.manifest import Settings
from framestore.labels.assign import InheritedLabels, Labelling
from framestore.labels.files import VideoLabels
from framestore.sources.found import Found, Wanted
from framestore.sources.globs import Globs
from framestore.sources.lerobot import export
from framestore.sources.lerobot.catalog import read_catalog
from framestore.sources.lerobot.episode import Episode
from framestore.sources.lerobot.info import AS_PLAIN_VIDEOS

_IF_CHANGED = (
    "Its episodes may have been renumbered, or it is another LeRobot set. Pass --overwrite to "
    "build the store anew, or give this set a store or a --prefix of its own."
)


@dataclass(frozen=True)
class LeRobotSet:
    name: str
    settings = Settings(size="native")  # A policy is run on the robot's own frames.

    def find(self, wanted: Wanted) -> Found:
        root, globs = Path(self.name).resolve(), Globs(exclude=wanted.exclude)
        if wanted.sidecars:
            raise OptionError(
                f"SOURCE {text.quoted(self.name)} is a LeRobot set, whose columns are stored "
                f"anyway. Leave --sidecars out. {AS_PLAIN_VIDEOS}"
            )
        catalog = read_catalog(root, wanted.cameras)
        if left_out := [f"{key!r} ({what})" for key, what in catalog.info.left_out.items()]:
            warn_at_caller(
                text.printable(f"Left out, since a store cannot hold them: {', '.join(left_out)}.")
            )
        cameras = [feature for feature in catalog.features if feature.is_camera]
        arrays = {feature.name: feature for feature in catalog.features if not feature.is_camera}
        if not cameras:
            raise InputError(
                f"The LeRobot set {text.quoted(self.name)} has no RGB camera, and a store is for "
                "frames. Let LeRobot read it as it is."
            )
        found, labels = Found(tasks=catalog.tasks, if_changed=_IF_CHANGED), {}
        order = wanted.camera_order
        for listed in catalog.episodes:
            if globs.excludes(listed.key):
                continue
            splits = (name for name, span in catalog.splits.items() if listed.number in span)
            labels[listed.key] = VideoLabels(None, next(splits, None))
            if listed.fault:
                found.failed[listed.key] = text.printable(f"meta/episodes: {listed.fault}")
            else:
                found.sources[listed.key] = Episode(
                    str(root), listed, catalog.info.fps, cameras, arrays, catalog.tasks, order
                )
        if not labels:
            raise InputError(
                f"--exclude leaves no episode of {text.quoted(self.name)}. Its globs match keys "
                f"such as {catalog.episodes[0].key!r}."
            )
        found.inherited = InheritedLabels(labels, [], Labelling())
        found.lerobot_meta = partial(export.files, catalog)
        return found
