"""A store's figures, as data and as text."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from framestore.common import text
from framestore.common.text import Problem, problem_lines
from framestore.errors import StoreError
from framestore.format import layout
from framestore.format.shard import Shard, attributes
from framestore.format.snapshot import Snapshot
from framestore.sampling import draws
from framestore.store.framestore import FrameStore
from framestore.store.integrity import find_missing
from framestore.store.totals import totals

_SAMPLED_FRAMES = 1000


def _unused(snapshot: Snapshot, used: int) -> int:
    """Bytes of videos that were changed or repaired since."""
    on_disk, storage, settings = 0, snapshot.storage, snapshot.manifest.settings
    for number in range(len(snapshot.index.shard_names)):
        with suppress(StoreError):  # It is reported as missing.
            on_disk += snapshot.shard(number).contents.bytes
    for name in filter(layout.SHARD_NAME.fullmatch, snapshot.manifest.retired):
        with suppress(StoreError, LookupError):
            on_disk += Shard(storage, settings, attributes(storage, name)["rows"][0]).contents.bytes
    return max(on_disk - used, 0)


def _sound(store: FrameStore) -> dict[str, Any] | None:
    snapshot = store.selection.snapshot
    if not (settings := snapshot.manifest.settings).audio:
        return None
    rate, channels = settings.audio, settings.audio_channels
    samples = snapshot.index.numbers("audio_samples")[np.unique(store.selection.ids)]
    heard = {"videos": int(np.count_nonzero(samples)), "duration": float(samples.sum() / rate)}
    return {"rate": rate, "channels": channels, **heard}


def describe(store: FrameStore) -> dict[str, Any]:
    table, manifest = store.table, store.selection.snapshot.manifest
    total, lengths = totals(table), table["frames"].to_numpy()
    labels = np.bincount(table["label"].drop_null().to_numpy(), minlength=len(manifest.classes))
    warned = table.select(["key", "warning"]).drop_null().to_pylist()
    damaged = find_missing(store.selection.snapshot)  # First: it looks at many shards at once.
    return {
        "format_version": manifest.format_version,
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
        "audio": _sound(store),
        "settings": asdict(manifest.settings),
        "damaged": damaged,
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


def lines(summary: dict[str, Any]) -> Iterator[str]:
    """`describe`'s figures for a person, with `stats` and `video_list` if they were added."""
    lengths, stats = summary["lengths"], summary.get("stats")
    unused, failed, warned = summary["unused_bytes"], summary["failed"], summary["warnings"]
    settings = [
        f"--{name.replace('_', '-')} {value}"
        for name, value in summary["settings"].items()
        if value is not None
    ]
    rows = {
        "videos": f"{summary['videos']:,}",
        "frames": f"{summary['frames']:,}",
        "duration": text.duration(summary["duration"]),
        "bytes": f"{text.size(summary['bytes'])} in {text.count(summary['shards'], 'shard')}",
        "unused": unused
        and f"{text.size(unused)} that no video uses any more; --overwrite frees it",
        "frame sizes": text.tally({s.replace("x", "×"): n for s, n in summary["sizes"].items()}),
        "frame rates": text.tally(summary["rates"]),
        "lengths": ", ".join(f"{name} {n:,.10g}" for name, n in lengths.items()) + " frames",
        "sound": (sound := summary["audio"])
        and f"{sound['rate']:,} Hz, {text.count(sound['channels'], 'channel')}: "
        f"{text.duration(sound['duration'])} in {text.count(sound['videos'], 'video')}",
        "classes": summary["classes"]
        and f"{len(summary['classes']):,}: {text.tally(summary['class_counts'], 20)}",
        "no label": summary["unlabelled"] and text.count(summary["unlabelled"], "video"),
        "splits": text.tally(summary["splits"], 20),
        "settings": " ".join(settings),
        "mean": stats and _channels(stats, "mean"),
        "std": stats and _channels(stats, "std"),
        "problems": f"{len(failed):,} failed, {len(warned):,} with a warning",
    }
    if damaged := summary["damaged"]:
        rows["DAMAGED"] = text.printable(
            f"{text.count(len(damaged), 'video')} cannot be read, such as {damaged[0]['key']}: "
            f"{damaged[0]['reason']}. Finish copying the store, or build with --repair."
        )
    yield from (f"{name:<13}{value}" for name, value in rows.items() if value)
    yield from problem_lines(failed, warned)
    if "video_list" in summary:
        yield ""
        yield from _video_lines(summary["video_list"], summary["classes"])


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
