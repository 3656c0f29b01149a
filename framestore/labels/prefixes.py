"""Matching label rows to keys that begin with a `--prefix` or pass through a tar."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from framestore.labels.folders import Prefixes
from framestore.labels.match import Found, Matcher


class _Plainly(Matcher):
    """Finds keys by their paths without the prefix and the tar's name."""

    def __init__(self, keys: Iterable[str], prefixes: Prefixes) -> None:
        self._owners: dict[str, list[str]] = defaultdict(list)
        for key in keys:
            self._owners[prefixes.plain(key)].append(key)
        super().__init__(list(self._owners))

    def find(self, videos: Iterable[str]) -> dict[str, Found]:
        return {
            video: found._replace(keys=[key for path in found.keys for key in self._owners[path]])
            for video, found in super().find(videos).items()
        }


class _Either(Matcher):
    """A row may give those parts of a key, or leave them out."""

    def __init__(self, keys: Sequence[str], prefixes: Prefixes) -> None:
        super().__init__(keys)
        self._prefixes, self._all = prefixes, _Plainly(keys, prefixes)
        ours = (key for key in keys if prefixes.current and prefixes.of(key) == prefixes.current)
        self._ours = _Plainly(ours, prefixes)

    def is_known(self, video: str) -> bool:
        return super().is_known(video) or self._all.is_known(video)

    def find(self, videos: Iterable[str]) -> dict[str, Found]:
        """A file that names any video under this build's prefix is about those."""
        videos = list(videos)
        whole = {v: f for v, f in super().find(videos).items() if not f.differs}
        long = {video for video in videos if self._prefixes.plain(video) != video}
        spelled_out = {video: found for video, found in whole.items() if video in long}
        # Where rows give them, a video that is missing must not lend its row to a namesake.
        short = [video for video in videos if not (spelled_out and video in long)]
        exact = {video: found for video, found in whole.items() if len(found.keys) == 1}
        return (self._ours.find(short) or self._all.find(short) | exact) | spelled_out


def matcher(keys: Sequence[str], prefixes: Prefixes) -> Matcher:
    plain = all(prefixes.plain(key) == key for key in keys)
    return Matcher(keys) if plain else _Either(keys, prefixes)
