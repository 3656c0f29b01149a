"""A store's figures, as data and as text."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from framestore import text
from framestore.format import arrays, layout
from framestore.format.manifest import FORMAT_VERSION
from framestore.format.snapshot import Snapshot
from framestore.problems import Problem, problem_lines
from framestore.sampling import draws
from framestore.store.framestore import FrameStore
from framestore.store.totals import totals

_SAMPLED_FRAMES = 1000


def _unused(snapshot: Snapshot, used: int) -> int:
    """Bytes of videos that were changed or repaired since."""
    on_disk = 0
    retired = filter(layout.SHARD_NAME.fullmatch, snapshot.manifest.retired)
    for name in (*snapshot.index.shard_names, *retired):
        folder = layout.shard_path(snapshot.root, name)
        with suppress(OSError):  # A missing file is for verify to report.
            sizes = [(folder / chunk).stat().st_size for chunk in layout.CHUNKS.values()]
            on_disk += sum(sizes) - arrays.table_size(0)
    return max(on_disk - used, 0)


def describe(store: FrameStore) -> dict[str, Any]:
    table, manifest = store.table, store.selection.snapshot.manifest
    total, lengths = totals(table), table["frames"].to_numpy()
    labels = np.bincount(table["label"].drop_null().to_numpy(), minlength=len(manifest.classes))
    warned = table.select(["key", "warning"]).drop_null().to_pylist()
    return {
        "format_version": FORMAT_VERSION,
        "videos": len(table),
        **total._asdict(),
        "unused_bytes": _unused(store.selection.snapshot, total.bytes),
        "duration": float(table["duration"].to_numpy().sum()),
        "shards": len(store.selection.snapshot.index.shard_names),
        "lengths": {
            "shortest": int(lengths.min()),
            "median": float(np.median(lengths)),
            "longest": int(lengths.max()),
        },
        "classes": manifest.classes,
        "class_counts": dict(zip(manifest.classes, labels.tolist())),
        "unlabelled": table["label"].null_count,
        "splits": dict(Counter(table["split"].drop_null().to_pylist()).most_common()),
        "settings": asdict(manifest.settings),
        "failed": manifest.failures,
        "warnings": [Problem(key=row["key"], reason=row["warning"]) for row in warned],
    }


def video_list(store: FrameStore) -> list[dict[str, Any]]:
    columns = ["key", "frames", "width", "height", "fps", "duration", "label", "split", "warning"]
    return [{"id": n, **row} for n, row in enumerate(store.table.select(columns).to_pylist())]


def channel_stats(store: FrameStore) -> dict[str, Any]:
    """The mean and deviation of R, G and B on a scale of 0 to 1, over a sample of frames."""
    lengths, total = store.selection.frames, store.num_frames
    ends, count = np.cumsum(lengths), min(total, _SAMPLED_FRAMES)
    # One frame at random from each of `count` equal parts: even spacing could fall in step.
    bounds = np.arange(count + 1) * total // count
    places = bounds[:-1] + draws.below(draws.mix(np.arange(count)), np.diff(bounds))
    histogram = np.zeros((3, 256))
    for place, video in zip(places, np.searchsorted(ends, places, side="right")):
        frame = store[video][place - ends[video]]
        histogram += [np.bincount(frame[..., c].ravel(), minlength=256) for c in range(3)]
    share, level = histogram / histogram[0].sum(), np.arange(256) / 255
    mean = share @ level
    deviation = np.sqrt((share * (level - mean[:, None]) ** 2).sum(1))
    return {"frames": count, "mean": mean.tolist(), "std": deviation.tolist()}


def lines(facts: dict[str, Any]) -> Iterator[str]:
    """`describe`'s figures for a person, with `stats` and `video_list` if they were added."""
    lengths, stats = facts["lengths"], facts.get("stats")
    settings = [f"--{name} {value}" for name, value in facts["settings"].items() if value]
    rows = {
        "videos": f"{facts['videos']:,}",
        "frames": f"{facts['frames']:,}",
        "duration": text.duration(facts["duration"]),
        "bytes": f"{text.size(facts['bytes'])} in {text.count(facts['shards'], 'shard')}",
        "unused": facts["unused_bytes"]
        and f"{text.size(facts['unused_bytes'])} that no video uses any more; --overwrite frees it",
        "frame sizes": text.tally({s.replace("x", "×"): n for s, n in facts["sizes"].items()}),
        "frame rates": text.tally(facts["rates"]),
        "lengths": ", ".join(f"{name} {n:,.10g}" for name, n in lengths.items()) + " frames",
        "classes": facts["classes"]
        and f"{len(facts['classes']):,}: {text.tally(facts['class_counts'], 20)}",
        "no label": facts["unlabelled"] and text.count(facts["unlabelled"], "video"),
        "splits": text.tally(facts["splits"], 20),
        "settings": " ".join(settings),
        "mean": stats and _channels(stats, "mean"),
        "std": stats and _channels(stats, "std"),
        "problems": f"{len(facts['failed']):,} failed, {len(facts['warnings']):,} with a warning",
    }
    yield from (f"{name:<13}{value}" for name, value in rows.items() if value)
    yield from problem_lines(facts["failed"], facts["warnings"])
    if "video_list" in facts:
        yield ""
        yield from _video_lines(facts["video_list"], facts["classes"])


def _channels(stats: dict[str, Any], name: str) -> str:
    values = " ".join(f"{value:.4f}" for value in stats[name])
    return f"{values} (R G B from 0 to 1, over {text.count(stats['frames'], 'frame')})"


def _video_lines(videos: list[dict[str, Any]], classes: list[str]) -> Iterator[str]:
    rows = [["id", "frames", "size", "fps", "duration", "split", "class", "key"]] + [
        [
            str(v["id"]),
            str(v["frames"]),
            f"{v['width']}×{v['height']}",
            f"{round(v['fps'], 2):g}",
            text.duration(v["duration"]),
            text.printable(v["split"] or "-"),
            "-" if v["label"] is None else text.printable(classes[v["label"]]),
            text.printable(v["key"]),
        ]
        for v in videos
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join([*(cell.ljust(width) for cell, width in zip(row[:-1], widths)), row[-1]])
