"""Contact sheets: of a sample of videos, of one video, or of the first steps of stripes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from framestore.common import checks, text
from framestore.common.shapes import Pixels
from framestore.errors import InputError, OptionError
from framestore.format import layout
from framestore.sampling.stripes import Stripes
from framestore.storage.locations import local_path
from framestore.store.framestore import FrameStore
from framestore.store.video import Video

_COLUMNS, _VIDEOS, _FRAMES, _MAX_ROWS = 8, 12, 32, 256
_CELL_WIDTH, _GAP, _LINE_HEIGHT = 150, 6, 17
_BACKGROUND, _TEXT_COLOUR, _RESET_COLOUR = (250, 250, 250), (30, 30, 30), (230, 30, 30)
_FONT = cv2.FONT_HERSHEY_SIMPLEX, 0.42


class Cell(NamedTuple):
    video: Video
    frame: int
    caption: str
    reset: bool = False
    filler: bool = False


class Strip(NamedTuple):
    title: str
    cells: list[Cell]


def write_contact_sheet(store: FrameStore, out: Path, key: str | None, rows: int | None) -> None:
    if key is not None and rows is not None:
        raise OptionError("--video and --stripes exclude each other. Leave one out.")
    local_path("OUT.png", out, "Write it to a disk, then copy it there.")
    if out.suffix.lower() != ".png":
        raise OptionError(
            f"The contact sheet is a PNG, so end its name in .png; got {text.quoted(out)}."
        )
    if rows is not None:
        strips = _stripes(store, checks.integer("--stripes", rows, 1, _MAX_ROWS))
    elif key is not None:
        strips = _video_strips(store, store[key], _FRAMES)
    else:
        chosen = _evenly_spaced(len(store), _VIDEOS)
        strips = [strip for n in chosen for strip in _video_strips(store, store[n], _COLUMNS)]
    png = cv2.imencode(".png", _draw(strips)[..., ::-1])[1]
    try:
        out.write_bytes(png.tobytes())
    except OSError as error:
        raise InputError(f"Cannot write {text.quoted(out)}: {error.strerror}.") from error


def _evenly_spaced(length: int, limit: int) -> list[int]:
    return list(np.linspace(0, length - 1, min(length, limit)).round().astype(int))


def _name(store: FrameStore, video: Video) -> str:
    return video.key if video.label is None else f"{video.key} [{store.classes[video.label]}]"


def _video_strips(store: FrameStore, video: Video, limit: int) -> list[Strip]:
    """Up to `limit` frames, with each camera below the one before."""
    strips, times, shown = [], video.times, _evenly_spaced(len(video), limit)
    for at in range(0, len(shown), _COLUMNS):
        for name, camera in video.cameras.items():
            frames, height, width, _ = camera.shape
            title = f"{_name(store, video)}   {text.count(frames, 'frame')}, {width}x{height}"
            words = [title] if at == 0 else []
            if name != layout.FRAMES:
                words.append(name)
            cells = [Cell(camera, n, f"#{n}  {times[n]:.2f} s") for n in shown[at : at + _COLUMNS]]
            strips.append(Strip("   ".join(words), cells))
    return strips


def _stripes(store: FrameStore, rows: int) -> list[Strip]:
    stripes, strips = Stripes(store.selection.frames, rows), []
    for row in range(rows):
        plan = stripes.plan(np.arange(min(stripes.steps, _COLUMNS)) * rows + row)
        assert plan.reset is not None
        columns = (
            column[:, 0].tolist() for column in (plan.video, plan.frame, plan.reset, plan.mask)
        )
        cells = []
        for video, frame, reset, is_real in zip(*columns):
            caption = f"#{frame}{'  reset' if reset else ''}{'' if is_real else '  filler'}"
            cells.append(Cell(store[video], frame, caption, reset, filler=not is_real))
        names = dict.fromkeys(_name(store, cell.video) for cell in cells)
        strips.append(Strip(f"row {row}:  {',  then '.join(names)}", cells))
    return strips


def _draw(strips: Sequence[Strip]) -> Pixels:
    width = _COLUMNS * (_CELL_WIDTH + _GAP) + _GAP
    bands = [np.full((_GAP, width, 3), _BACKGROUND, np.uint8)]
    for title, cells in strips:
        pictures = [_thumbnail(cell) for cell in cells]
        top, tallest = _LINE_HEIGHT if title else 0, max(map(len, pictures))
        band = np.full((top + tallest + _LINE_HEIGHT + _GAP, width, 3), _BACKGROUND, np.uint8)
        _draw_text(band, title, _GAP, top - 5, _TEXT_COLOUR)
        for column, (cell, picture) in enumerate(zip(cells, pictures)):
            left = _GAP + column * (_CELL_WIDTH + _GAP)
            band[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
            colour = _RESET_COLOUR if cell.reset else _TEXT_COLOUR
            _draw_text(band, cell.caption, left, top + tallest + 13, colour)
        bands.append(band)
    return np.concatenate(bands)


def _thumbnail(cell: Cell) -> Pixels:
    frame = cell.video[cell.frame]
    factor = _CELL_WIDTH / max(frame.shape[:2])
    size = [max(round(side * factor), 1) for side in frame.shape[1::-1]]
    picture = np.asarray(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), np.uint8)
    if cell.filler:
        picture = picture // 2 + 127
    if cell.reset:
        cv2.rectangle(picture, (0, 0), (size[0] - 1, size[1] - 1), _RESET_COLOUR, 5)
    return picture


def _draw_text(band: Pixels, words: str, left: int, baseline: int, colour: tuple[int, ...]) -> None:
    cv2.putText(band, text.printable(words)[:300], (left, baseline), *_FONT, colour, 1, cv2.LINE_AA)
