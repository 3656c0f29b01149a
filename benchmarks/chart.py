"""The docs' charts."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks import competitors, race, readers
from benchmarks.targets import format_number
from benchmarks.throughput import Result

_SHOWN = *competitors.STORES, *competitors.DECODERS, competitors.FOLDER, competitors.SHORT_GOP
_OURS, _THEIRS = "#1f6fc5", "#8a8f98"


def speeds(results: Mapping[str, Result], sizes: Mapping[str, float], path: Path) -> None:
    rates = {name: median(results[name].warm[race.KIND]) for name in _SHOWN}
    names = sorted(rates, key=lambda name: rates[name])
    figure = Figure(figsize=(8, 2.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    colours = [_OURS if name in competitors.STORES else _THEIRS for name in names]
    bars = axes.barh(names, [rates[name] for name in names], color=colours)
    axes.bar_label(
        bars, [f"{rates[n]:,.0f}, at {format_number(sizes[n], '×')}" for n in names], padding=4
    )
    title = f"Clips a second through a training step on {readers.CORES} cores, and size"
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xticks([])
    axes.margins(x=0.25, y=0.01)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Software": None})


def curve(points: Mapping[str, tuple[float, float, float]], joined: int, path: Path) -> None:
    """Each point is (size, speed, PSNR). The first `joined` are connected by a line."""
    figure = Figure(figsize=(8, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    sizes, gains, _ = zip(*points.values())
    axes.plot(sizes[:joined], gains[:joined], "o-", color=_OURS)
    axes.plot(sizes[joined:], gains[joined:], "o", color=_THEIRS)
    for name, (size, gain, decibels) in list(points.items())[:joined]:
        words = f"{name[2:]}\n{decibels:.1f} dB"
        axes.annotate(words, (size, gain), (5, 5), textcoords="offset points", fontsize=8)
    axes.set(xlabel="size over the videos'", ylabel="clips a second over torchcodec's")
    axes.set(xlim=(0, 1.12 * max(sizes)), ylim=(0, 1.15 * max(gains)))
    axes.set_title("H.264 by crf; in grey, other settings at about 37 dB", loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Software": None})
