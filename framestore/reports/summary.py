"""What `inspect` shows of a store, as data and as text."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from framestore.common import checks, text
from framestore.common.text import Problem, problem_lines
from framestore.errors import StoreError
from framestore.format import contents, layout
from framestore.format.index import totals
from framestore.format.shard import Shard, attributes
from framestore.format.snapshot import Snapshot
from framestore.sampling import draws
from framestore.sampling.stripes import Stripes
from framestore.store.framestore import FrameStore
from framestore.store.integrity import find_missing

_SAMPLED_FRAMES = 1000
_MAX_ROWS = 65_536


def _unused_bytes(snapshot: Snapshot, used: int) -> int:
    """Bytes of videos that were changed, repaired or removed since."""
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
    videos, duration = int(np.count_nonzero(samples)), float(samples.sum() / rate)
    return {"rate": rate, "channels": channels, "videos": videos, "duration": duration}


def _cameras(store: FrameStore) -> dict[str, dict[str, int]]:
    """By camera: how many videos have each size."""
    selection = store.selection
    return {
        name: {f"{w}x{h}": n for (h, w), n in selection.sizes(name).items() if h}
        for name in selection.camera_names()
    }


def _arrays(store: FrameStore) -> dict[str, list[str]]:
    """By array: what its rows are, as in `float32[7]`."""
    kinds: dict[str, set[str]] = {}
    for cell in store.table["arrays"].unique().to_pylist():
        for name, (dtype, shape) in contents.decode_arrays(cell).items():
            kinds.setdefault(name, set()).add(f"{dtype}{list(shape) or ''}")
    return {name: sorted(kinds[name]) for name in sorted(kinds)}


def describe(store: FrameStore) -> dict[str, Any]:
    table, manifest = store.table, store.selection.snapshot.manifest
    total, lengths = totals(table), table["frames"].to_numpy()
    labels = np.bincount(table["label"].drop_null().to_numpy(), minlength=len(manifest.classes))
    warned = table.select(["key", "warning"]).drop_null().to_pylist()
    damaged = find_missing(store.selection.snapshot)  # First: it looks at many shards at once.
    return {
        "format_version": manifest.format_version,
        "videos": len(table),
        "removed": store.selection.snapshot.index.removed_keys(),
        **total._asdict(),
        "unused_bytes": _unused_bytes(store.selection.snapshot, total.bytes),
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
        "cameras": _cameras(store),
        "arrays": _arrays(store),
        "audio": _sound(store),
        "settings": manifest.settings.encode(),
        "damaged": damaged,
        "failed": manifest.failures,
        "warnings": [Problem(key=row["key"], reason=row["warning"]) for row in warned],
    }


def video_list(store: FrameStore) -> list[dict[str, Any]]:
    columns = ["key", "frames", "width", "height", "fps", "duration", "label", "split", "warning"]
    rows = store.table.select(columns).to_pylist()
    return [{"id": n, **row} for n, row in zip(store.selection.ids.tolist(), rows)]


def channel_stats(store: FrameStore) -> dict[str, Any]:
    """The mean and deviation of R, G and B on a scale of 0 to 1, over a sample of frames."""
    lengths, total = store.selection.frames, store.num_frames
    ends, count = np.cumsum(lengths), min(total, _SAMPLED_FRAMES)
    # One frame at random from each of `count` equal parts: even spacing could alias.
    bounds = np.arange(count + 1) * total // count
    positions = bounds[:-1] + draws.below(draws.mix(np.arange(count)), np.diff(bounds))
    histogram = np.zeros((3, 256))
    for position, video in zip(positions, np.searchsorted(ends, positions, side="right")):
        frame = store[video][position - ends[video]]
        histogram += [np.bincount(frame[..., c].ravel(), minlength=256) for c in range(3)]
    share, level = histogram / histogram[0].sum(), np.arange(256) / 255
    mean = share @ level
    deviation = np.sqrt((share * (level - mean[:, None]) ** 2).sum(1))
    return {"frames": count, "mean": mean.tolist(), "std": deviation.tolist()}


def stripes_diagram(store: FrameStore, rows: int, width: int) -> dict[str, Any]:
    """Stripes of single frames, drawn in at most `width` columns."""
    stripes = Stripes(store.selection.frames, checks.integer("--stripes", rows, 1, _MAX_ROWS))
    steps, digits = stripes.steps, len(str(rows - 1))
    columns = max(width - len("row   ") - digits, 5)
    scale = -(-steps // (columns - columns // 6))  # Marks stand in groups of five.
    marks = np.full((rows, -(-steps // scale)), "x")
    filler, video_starts = np.arange(stripes.frames, steps * rows), stripes.stream(0)[1]
    for mark, positions in ("~", filler), (">", video_starts):
        marks[positions // steps, positions % steps // scale] = mark
    grouped = (" ".join("".join(row[i : i + 5]) for i in range(0, len(row), 5)) for row in marks)
    return {
        "rows": rows,
        "steps": steps,
        "filler": steps * rows - stripes.frames,
        "steps_per_mark": scale,
        "diagram": [f"row {n:<{digits}}  {row}" for n, row in enumerate(grouped)],
    }


def lines(summary: dict[str, Any]) -> Iterator[str]:
    """`describe`'s figures as text, with `stats`, `video_list` and `stripes` if they were added."""
    for name, value in _rows(summary):
        yield f"{name:<13}{value}"
    yield from problem_lines(summary["failed"], summary["warnings"])
    if "video_list" in summary:
        yield ""
        yield from _video_lines(summary["video_list"], summary["classes"])
    if "stripes" in summary:
        yield ""
        yield from _stripes_lines(summary["stripes"])


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "videos", f"{summary['videos']:,}"
    if removed := summary["removed"]:
        yield "removed", f"{len(removed):,} more: {text.some(map(text.printable, removed), 3)}"
    yield "frames", f"{summary['frames']:,}"
    yield "duration", text.duration(summary["duration"])
    yield "bytes", f"{text.size(summary['bytes'])} in {text.count(summary['shards'], 'shard')}"
    if unused := summary["unused_bytes"]:
        yield "unused", f"{text.size(unused)} that no video uses; a build from this store drops it"
    if list(summary["cameras"]) == [layout.FRAMES]:
        yield "frame sizes", _sizes(summary["sizes"])
    else:
        for name, sizes in summary["cameras"].items():
            yield "camera", f"{name}: {_sizes(sizes)}"
    yield "frame rates", text.tally(summary["rates"])
    lengths = ", ".join(f"{name} {n:,.10g}" for name, n in summary["lengths"].items())
    yield "lengths", f"{lengths} frames"
    if arrays := summary["arrays"]:
        yield "arrays", text.some((f"{n} {' or '.join(kinds)}" for n, kinds in arrays.items()), 20)
    if sound := summary["audio"]:
        kind = f"{sound['rate']:,} Hz, {text.count(sound['channels'], 'channel')}"
        amount = f"{text.duration(sound['duration'])} in {text.count(sound['videos'], 'video')}"
        yield "sound", f"{kind}: {amount}"
    if classes := summary["classes"]:
        yield "classes", f"{len(classes):,}: {text.tally(summary['class_counts'], 20)}"
    if summary["unlabelled"]:
        yield "no label", text.count(summary["unlabelled"], "video")
    if summary["splits"]:
        yield "splits", text.tally(summary["splits"], 20)
    settings = [
        f"--{name.replace('_', '-')} {value}"
        for name, value in summary["settings"].items()
        if value is not None
    ]
    yield "settings", " ".join(settings)
    if stats := summary.get("stats"):
        yield "mean", _channels(stats, "mean")
        yield "std", _channels(stats, "std")
    failed, warned = len(summary["failed"]), len(summary["warnings"])
    yield "problems", f"{failed:,} failed, {warned:,} with a warning"
    if damaged := summary["damaged"]:
        message = (
            f"{text.count(len(damaged), 'video')} cannot be read, such as {damaged[0]['key']}: "
            f"{damaged[0]['reason']}. Finish copying the store, or build with --repair."
        )
        yield "DAMAGED", text.printable(message)


def _sizes(counts: dict[str, int]) -> str:
    return text.tally({size.replace("x", "×"): n for size, n in counts.items()})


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


def _stripes_lines(stripes: dict[str, Any]) -> Iterator[str]:
    rows, steps = text.count(stripes["rows"], "row"), text.count(stripes["steps"], "step")
    yield f"{rows}, {steps}, {text.count(stripes['filler'], 'filler frame')}"
    yield from stripes["diagram"]
    scale = text.count(stripes["steps_per_mark"], "step")
    yield f"A mark is {scale}; > starts a video, ~ is filler."
