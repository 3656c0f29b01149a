"""A set's statistics. Checkpoints depend on them, so the source's own figures are passed on."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framestore.common.shapes import Floats
from framestore.format.contents import TEXT
from framestore.sources.lerobot.info import Feature, Info, json_lines, refusing
from framestore.store.selection import Selection
from framestore.store.stats import array_stats

Stats = dict[str, dict[str, Any]]  # By feature, then by name, as JSON has them.
_NAMES = ("min", "max", "mean", "std", "count", "q01", "q10", "q50", "q90", "q99")


def read_stats(root: Path, info: Info) -> Stats:
    """Empty if the set has none."""
    whole, by_episode = root / "meta/stats.json", root / "meta/episodes_stats.jsonl"
    if by_episode.exists() and (info.version == "2.1" or not whole.exists()):
        parts = defaultdict(list)
        with refusing(by_episode):
            for row in json_lines(by_episode):
                for key, figures in row["stats"].items():
                    parts[key].append({name: np.array(v, float) for name, v in figures.items()})
            return {key: _pooled(episodes) for key, episodes in parts.items()}
    if not whole.exists():
        return {}
    with refusing(whole):
        return {key: dict(each) for key, each in json.loads(whole.read_bytes()).items()}


def _pooled(episodes: Sequence[Mapping[str, Floats]]) -> dict[str, Any]:
    """As LeRobot does, whose quantiles are the outermost of the episodes'."""

    def stacked(name: str) -> Floats:
        return np.stack([episode[name] for episode in episodes])

    counts, means = stacked("count").reshape(len(episodes)), stacked("mean")
    mean = np.average(means, 0, counts)
    variance = np.average(stacked("std") ** 2 + (means - mean) ** 2, 0, counts)
    pooled = {
        "min": stacked("min").min(0),
        "max": stacked("max").max(0),
        "mean": mean,
        "std": np.sqrt(variance),
        "count": np.array([int(counts.sum())]),
    }
    for name in episodes[0]:
        if re.fullmatch(r"q[0-9]+", name) and all(name in episode for episode in episodes):
            pooled[name] = stacked(name).min(0) if int(name[1:]) <= 50 else stacked(name).max(0)
    return {name: figure.tolist() for name, figure in pooled.items()}


def completed(stats: Stats, features: Sequence[Feature], videos: Selection) -> Stats:
    """Of these features, with the videos' exact figures where the source has none."""
    complete = {}
    for feature in features:
        if "/" in feature.key:  # LeRobot reads it as nesting, and then cannot save a checkpoint.
            continue
        figures = stats.get(feature.key, {})
        is_numeric = not feature.is_camera and feature.column.dtype != TEXT
        if is_numeric and not figures.keys() >= set(_NAMES):
            exact = array_stats(videos, f"arrays.{feature.name}")
            figures = {name: np.atleast_1d(exact[name]).tolist() for name in _NAMES} | figures
        if figures:
            complete[feature.key] = figures
    return complete
