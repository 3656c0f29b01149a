"""What a build finds in SOURCE, be that files or a store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.labels.assign import InheritedLabels
from framestore.sources.source import Source

SECOND = " (second)"  # After the key of a file whose name is spelled as another's.
T = TypeVar("T")
# From a committed store and --prefix: the files of its meta/, by name.
MetaFiles = Callable[[Path, str], Mapping[str, bytes]]


class LeRobotMetaError(Exception):
    """The store cannot have the meta/ that SOURCE leads one to expect. The message says why."""


class Wanted(NamedTuple):
    """The options that say what to take."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    images: float | None = None
    sidecars: Sequence[str] = ()
    cameras: Sequence[str] = ()
    camera_order: Sequence[str] = ()  # That of the cameras which the store has.


class WholeStore(NamedTuple):
    """What a copy of all a store's videos keeps, so that it splits alike."""

    keys: list[str]  # By id.
    removed: list[Row]  # Their labels are names.
    commits: list[int]

    def under(self, prefix: str) -> "WholeStore":
        removed = [row | {"key": prefix + row["key"]} for row in self.removed]
        return WholeStore([prefix + key for key in self.keys], removed, self.commits)


@dataclass(slots=True)
class Found:
    sources: dict[str, Source] = field(default_factory=dict)  # By key, in the order of their ids.
    failed: dict[str, str] = field(default_factory=dict)  # Why an entry could not be listed.
    warnings: dict[str, str] = field(default_factory=dict)  # Or only in part.
    failed_earlier: dict[str, str] = field(default_factory=dict)  # In the store that is copied.
    passed_over: dict[str, int] = field(default_factory=dict)  # Files that show, by `extension`.
    missing_sidecars: dict[str, int] = field(default_factory=dict)  # Videos, by suffix.
    empty_folders: list[str] = field(default_factory=list)  # That could have named a class.
    inherited: InheritedLabels | None = None  # The videos' own labels, if they have any.
    whole_store: WholeStore | None = None
    lerobot_meta: MetaFiles | None = None
    tasks: Mapping[int, str] = field(default_factory=dict)  # A LeRobot set's, by `task_index`.
    if_changed: str = "Pass --replace to store what SOURCE has now, or --prefix to keep both."

    def under(self, prefix: str) -> "Found":
        def moved(by_key: Mapping[str, T]) -> dict[str, T]:
            return {prefix + key: value for key, value in by_key.items()}

        own = self.inherited
        return replace(
            self,
            sources=moved(self.sources),
            failed=moved(self.failed),
            failed_earlier=moved(self.failed_earlier),
            warnings=moved(self.warnings),
            whole_store=self.whole_store and self.whole_store.under(prefix),
            inherited=own and replace(own, videos=moved(own.videos), digests=moved(own.digests)),
        )


class Origin(Protocol):
    """SOURCE, opened."""

    @property
    def name(self) -> str:
        """Its path, or its URL less any secret."""

    @property
    def settings(self) -> Settings:
        """What a new store has where the command says nothing."""

    def find(self, wanted: Wanted) -> Found: ...
