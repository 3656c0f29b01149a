"""The README's chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import read
from benchmarks.read import Result

_LEFT_OUT = (read.COPIES, read.CROPPED, read.JPEG_WORKERS)
_OURS, _THEIRS, _CEILING = "#1f6fc5", "#8a8f98", "#d3d6db"


def draw(results: Mapping[str, Result], caption: str, path: Path) -> None:
    speeds = {name: r.warm["clips"] for name, r in results.items() if name not in _LEFT_OUT}
    names = sorted(speeds, key=lambda name: speeds[name])
    colours = [
        _OURS if name.startswith("framestore") else _CEILING if name == read.COPY else _THEIRS
        for name in names
    ]
    figure = Figure(figsize=(8, 3.1), dpi=110, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [speeds[name] for name in names], color=colours)
    axes.bar_label(bars, [f"{speeds[name]:,.0f}" for name in names], padding=4)
    axes.set_title(caption, loc="left", fontsize=10)
    axes.set_xticks([])
    axes.margins(x=0.1, y=0.01)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Software": None})
