"""What `verify` says of a store."""

from collections.abc import Iterator
from dataclasses import dataclass

from framestore.common import text
from framestore.common.text import Problem
from framestore.format.snapshot import Snapshot
from framestore.store.integrity import find_damage


@dataclass(frozen=True)
class Verdict:
    videos: int
    frames: int
    damaged: list[Problem]

    def lines(self, remedy: str) -> Iterator[str]:
        yield from (text.printable(f"damaged: {p['key']}: {p['reason']}") for p in self.damaged)
        videos = text.count(self.videos, "video")
        if self.damaged:
            yield f"Damage in {len(self.damaged):,} of {videos}. {remedy}"
        else:
            yield f"Intact: {videos}, {text.count(self.frames, 'frame')}."


def verify(snapshot: Snapshot) -> Verdict:
    return Verdict(len(snapshot.index), int(snapshot.index.frames.sum()), find_damage(snapshot))
