"""How a FrameStore and a Video look in a notebook."""

import base64
import html
from collections.abc import Mapping
from typing import Any

import numpy as np

from framestore.common import text
from framestore.common.shapes import Pixels
from framestore.format import layout
from framestore.format.index import NO_LABEL
from framestore.store.selection import Selection

_FRAMES, _SIDE, _LONGEST_TEXT = 8, 128, 400


def of_store(selection: Selection) -> str:
    snapshot, lists = selection.snapshot, selection.label_lists
    labels = selection.labels if lists is None else lists.flatten().to_numpy()
    numbers, counts = np.unique(labels[labels != NO_LABEL], return_counts=True)
    classes = {_class(selection.classes, n): c for n, c in zip(numbers.tolist(), counts.tolist())}
    splits = snapshot.index.table["split"].take(selection.ids).drop_null().value_counts()
    rates, at_rate = np.unique(
        snapshot.index.numbers("fps")[selection.ids].round(2), return_counts=True
    )
    settings, cameras = snapshot.manifest.settings, selection.camera_names()
    rows = {
        "videos": f"{len(selection.ids):,}",
        "frames": f"{selection.frames.sum():,}",
        "duration": text.duration(selection.durations().sum()),
        "frame sizes": text.tally({str(size): n for size, n in selection.sizes().items()}),
        "cameras": cameras != [layout.FRAMES] and text.some(cameras, 20),
        "frame rates": text.tally({f"{rates[i]:g}": at_rate[i] for i in np.argsort(-at_rate)}),
        "classes": classes and f"{len(classes):,}: {text.tally(classes, 12)}",
        "splits": text.tally({row["values"]: row["counts"] for row in splits.to_pylist()}),
        "columns": selection.annotations and text.some(selection.annotations.meta, 20),
        "codec": settings.codec,
        "sound": settings.audio and f"{settings.audio:,} Hz",
    }
    return _view(f"FrameStore {snapshot.storage.describe()}", "", rows)


def of_video(video: Any, classes: list[str]) -> str:
    """Of a `Video`, whose module imports this one."""
    count, height, width, _ = video.shape
    cameras = video.cameras
    strip = _strip(video)
    if len(cameras) > 1:
        strip = "".join(
            f"<div>{_as_text(name)}, {camera.shape[2]}×{camera.shape[1]}</div>{_strip(camera)}"
            for name, camera in cameras.items()
        )
    labels = video.label if isinstance(video.label, list) else [video.label]
    rows = {
        "frames": f"{count:,} of {width}×{height}, at {round(video.fps, 2):g} fps",
        "label": ", ".join(_class(classes, n) for n in labels if n is not None),
        "split": video.split,
    }
    meta = {f"meta[{name!r}]": repr(value) for name, value in video.meta.items()}
    return _view(video.key, f"<div>{strip}</div>", rows | meta)


def _strip(video: Any) -> str:
    shown = np.linspace(0, len(video) - 1, min(len(video), _FRAMES)).round().astype(np.int64)
    return "".join(
        f'<div style="display:inline-block;margin:1px;font-size:smaller"><img alt="frame {n}" '
        f'src="data:image/jpeg;base64,{_thumbnail(frame)}"><br>{n}: {time:.2f} s</div>'
        for n, frame, time in zip(shown, video[shown], video.times[shown])
    )


def _class(classes: list[str], number: int) -> str:
    """Segments may number classes of their own."""
    return classes[number] if 0 <= number < len(classes) else str(number)


def _thumbnail(frame: Pixels) -> str:
    import cv2  # It is slow to import.

    size = np.ceil(np.array(frame.shape[1::-1]) * _SIDE / max(frame.shape[:2])).astype(int)
    small = cv2.resize(frame, size.tolist(), interpolation=cv2.INTER_AREA)
    return base64.b64encode(cv2.imencode(".jpg", small[..., ::-1])[1].tobytes()).decode()


def _view(title: str, markup: str, rows: Mapping[str, object]) -> str:
    lines = "".join(
        f'<tr><th>{_as_text(name)}</th><td style="text-align:left">{_as_text(str(value))}</td></tr>'
        for name, value in rows.items()
        if value
    )
    # Without these classes, Jupyter would typeset what lies between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{_as_text(title)}</b>{markup}'
        f"<table>{lines}</table></div>"
    )


def _as_text(value: str) -> str:
    return html.escape(text.printable(value[:_LONGEST_TEXT] + "…" * (len(value) > _LONGEST_TEXT)))
