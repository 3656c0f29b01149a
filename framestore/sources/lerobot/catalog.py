"""What meta/ lists: the tasks, the episodes and where each lies, and their splits."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from framestore.format.layout import META_INFO
from framestore.labels import cells
from framestore.sources.lerobot.info import Feature, Info, json_lines, read_info, refusing
from framestore.sources.lerobot.rows import episodes_in
from framestore.sources.lerobot.stats import Stats, read_stats

MAX_EPISODES = 10_000_000  # The store's meta/ has a row for every number up to the highest.


class VideoPlace(NamedTuple):
    """Where one camera's frames of an episode lie."""

    path: str  # Below the set's folder.
    start: float | None = None  # In seconds. None if the episode is the whole file.


class ListedEpisode(NamedTuple):
    number: int
    lengths: tuple[int, ...]  # What meta/ says of the number of its rows. It may say two things.
    data_path: str
    videos: dict[str, VideoPlace]  # By feature.
    fault: str | None = None  # If meta/ contradicts itself.

    @property
    def key(self) -> str:
        return f"episode_{self.number:06d}"


class Catalog(NamedTuple):
    info: Info
    features: list[Feature]  # To store: the chosen cameras, and then the arrays.
    tasks: dict[int, str]  # By `task_index`.
    table: pa.Table  # A row for each episode, as the set has it.
    episodes: list[ListedEpisode]
    splits: dict[str, range]
    stats: Stats
    root: Path


def read_catalog(root: Path, wanted_cameras: Sequence[str]) -> Catalog:
    info = read_info(root)
    cameras, table = info.cameras(wanted_cameras), _episode_table(root, info)
    return Catalog(
        info,
        [*cameras, *(feature for feature in info.features if not feature.is_camera)],
        _tasks(root, info),
        table,
        _episodes(root, info, table, cameras),
        _splits(info),
        read_stats(root, info),
        root,
    )


def _tasks(root: Path, info: Info) -> dict[int, str]:
    path = root / ("meta/tasks.parquet" if info.version == "3.0" else "meta/tasks.jsonl")
    with refusing(path):
        if info.version == "3.0":
            with path.open("rb") as file:
                rows = pq.ParquetFile(file).read().to_pylist()
        else:
            rows = list(json_lines(path))
        tasks: dict[int, str] = {}
        for row in rows:
            # Early writers left the index of pandas, which holds the text, with no name.
            number, task = int(row["task_index"]), row.get("task", row.get("__index_level_0__"))
            if task is None:
                raise KeyError("task")
            if tasks.setdefault(number, str(task)) != str(task):
                raise ValueError(f"its task_index {number} has more than one text")
        return tasks


def _episode_table(root: Path, info: Info) -> pa.Table:
    """A row for each episode, in the order of their numbers, without its statistics."""
    path = root / ("meta/episodes" if info.version == "3.0" else "meta/episodes.jsonl")
    with refusing(path):
        if info.version == "3.0":
            parts = [_without_stats(file) for file in sorted(path.glob("*/[!.]*.parquet"))]
            table = pa.concat_tables(parts or [pa.table({})], promote_options="permissive")
        else:
            rows = list(json_lines(path))
            table = pa.table({n: [row[n] for row in rows] for n in ("episode_index", "length")})
            for name in dict.fromkeys(name for row in rows for name in row):
                if name not in table.column_names:
                    column = cells.from_python([row.get(name) for row in rows])
                    table = table.append_column(name, [column])
        if not len(table):
            raise ValueError("it lists no episode")
        for name in "episode_index", "length":
            if name not in table.column_names or table[name].null_count:
                raise KeyError(name)
        if not pa.types.is_integer(table["length"].type):
            raise ValueError("its lengths are not whole numbers")
        for number, times in Counter(table["episode_index"].to_pylist()).items():
            if type(number) is not int or not 0 <= number < MAX_EPISODES:
                raise ValueError(f"its episode_index {number!r} is not 0 to {MAX_EPISODES - 1:,}")
            if times > 1:
                raise ValueError(f"it lists episode {number} more than once")
        return table.sort_by("episode_index")


def _without_stats(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(
            [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        )


def _episodes(
    root: Path, info: Info, table: pa.Table, cameras: Sequence[Feature]
) -> list[ListedEpisode]:
    keys = [camera.key for camera in cameras if camera.dtype == "video"]
    rows = table.to_pylist()
    if info.version != "3.0":
        with refusing(root / META_INFO):
            return [_in_own_files(info, row, keys) for row in rows]
    with refusing(root / META_INFO):  # So that a wrong template is not blamed on each episode.
        info.path("data_path", chunk_index=0, file_index=0)
        for key in keys:
            info.path("video_path", video_key=key, chunk_index=0, file_index=0)
    with refusing(root / "meta/episodes"):
        listed = [_in_shared_files(info, row, keys) for row in rows]
    # LeRobot reads all data files as one table, so nothing has kept `data/file_index` true.
    holders = defaultdict(list)
    for file in sorted(root.glob("data/*/[!.]*.parquet")):
        for number in episodes_in(str(file)):
            holders[number].append(str(file.relative_to(root)))
    for at, episode in enumerate(listed):
        if (paths := holders[episode.number]) and episode.data_path not in paths:
            listed[at] = episode._replace(data_path=paths[0])
    return listed


def _in_own_files(info: Info, row: Mapping[str, Any], keys: Sequence[str]) -> ListedEpisode:
    number, in_a_chunk = row["episode_index"], info.document.get("chunks_size", 1000)
    if type(in_a_chunk) is not int or in_a_chunk < 1:
        raise ValueError(f"its chunks_size is {in_a_chunk!r:.60}, and must be 1 or more")
    fields = {"episode_chunk": number // in_a_chunk, "episode_index": number}
    videos = {key: VideoPlace(info.path("video_path", video_key=key, **fields)) for key in keys}
    return ListedEpisode(number, (row["length"],), info.path("data_path", **fields), videos)


def _in_shared_files(info: Info, row: Mapping[str, Any], keys: Sequence[str]) -> ListedEpisode:
    number, lengths = row["episode_index"], [row["length"]]
    if row.get("dataset_from_index") is not None and row.get("dataset_to_index") is not None:
        lengths.append(row["dataset_to_index"] - row["dataset_from_index"])
    needed = []
    for key in keys:
        needed += [f"videos/{key}/{end}" for end in ("chunk_index", "file_index", "from_timestamp")]
    for name in needed:
        if row[name] is None or not 0 <= row[name] < math.inf:
            return ListedEpisode(number, tuple(lengths), "", {}, f"its {name} is {row[name]}")

    def file_of(part: str) -> dict[str, int]:
        return {name: int(row.get(f"{part}/{name}") or 0) for name in ("chunk_index", "file_index")}

    videos = {
        key: VideoPlace(
            info.path("video_path", video_key=key, **file_of(f"videos/{key}")),
            row[f"videos/{key}/from_timestamp"],
        )
        for key in keys
    }
    return ListedEpisode(number, tuple(lengths), info.path("data_path", **file_of("data")), videos)


def _splits(info: Info) -> dict[str, range]:
    """The numbers of each split's episodes. LeRobot never reads them, so only spans count."""
    found, splits = {}, info.document.get("splits")
    for name, span in splits.items() if isinstance(splits, dict) else ():
        if ends := re.fullmatch(r"\s*([0-9]*)\s*:\s*([0-9]*)\s*", str(span)):
            found[name.lower()] = range(int(ends[1] or 0), int(ends[2] or MAX_EPISODES))
    return found
