"""One video of a store."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from framestore.common import checks, text
from framestore.common.shapes import Box, Floats, Ints, Pixels, Size
from framestore.errors import IndexTypeError, OptionError, RangeError, UnknownNameError
from framestore.format import contents, layout
from framestore.format.index import NO_LABEL
from framestore.sampling import ticks
from framestore.sampling.crops import Window
from framestore.sampling.plan import SequentialHint
from framestore.store import notebook, reader, timing
from framestore.store.groups import GroupCache
from framestore.store.reader import Rows
from framestore.store.selection import Selection


class _Arrays(Mapping[str, NDArray[Any]]):
    def __init__(self, names: list[str], read: Callable[[str], NDArray[Any]]) -> None:
        self._names, self._read = names, read

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            has = text.some(map(repr, self._names)) or "none: build with --sidecars NAME.npy"
            raise UnknownNameError(f"This video has no array {name!r}. It has {has}.")
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<arrays {self._names}>"


class Video:
    """One video of a FrameStore, or a segment of one: a sequence of uint8 RGB frames.

    `video[i]` is (H, W, 3). `video[a:b:k]` and `video[list]` are (T, H, W, 3). Each is a new
    array, which you may write to.

    Attributes:
        id: Its row in the whole store's index, whatever the selection.
        label: Its class's number in `store.classes`, or None. A list of them, if `annotate` was
            given lists.

    Example:
        >>> video = fs.FrameStore("videos.store")["cats/a.mp4"]
        >>> video[::10].shape, video.times[10].item()
        ((4, 256, 256, 3), 1.0)
    """

    def __init__(self, selection: Selection, position: int) -> None:
        self._selection, self._position = selection, position
        self._index = selection.snapshot.index
        self._first, self._frames = selection.first.item(position), selection.frames.item(position)
        self.id: int = selection.ids.item(position)
        label = selection.labels.item(position)
        self.label: Any = None if label == NO_LABEL else label
        if (lists := selection.label_lists) is not None:
            self.label = lists[position].as_py()

    def __reduce__(self) -> tuple[object, ...]:
        return Video, (self._selection.take(np.array([self._position])), 0)

    def _cell(self, column: str) -> Any:
        return self._index.table[column][self.id].as_py()

    def _rows(self, stream: str) -> NDArray[Any]:
        span = np.array([[self.id], [self._first], [self._frames]])
        [rows] = reader.read(self._selection.snapshot, Rows(stream, span[0], span[1], span[2]))
        return np.array(rows)

    @property
    def key(self) -> str:
        """Its name in the store: the path below SOURCE."""
        return self._selection.key(self._position)

    @property
    def split(self) -> str | None:
        """Such as "train", in lower case; or None."""
        split: str | None = self._cell("split")
        return split

    @property
    def meta(self) -> dict[str, Any]:
        """What label files, sidecars, `update` or a Writer gave it, and `annotate`'s columns."""
        annotations = self._selection.annotations
        added = annotations.row(self._position) if annotations else {}
        return dict(json.loads(self._cell("meta") or "{}")) | added

    @property
    def fps(self) -> float:
        """Frames a second; the mean, where the rate varies."""
        return float(self._index.numbers("fps")[self.id])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(T, H, W, 3)"""
        [(height, width)] = self._selection.frame_sizes(np.array([self._position])).tolist()
        return self._frames, height, width, 3

    @property
    def source_size(self) -> tuple[int, int] | None:
        """(height, width) of the source as a player displays it; None if 0.1 stored the video."""
        height, width = self._index.geometry(np.array([self.id]), self._selection.camera)[0, :2]
        return None if np.isnan(height) else (int(height), int(width))

    @property
    def cameras(self) -> dict[str, "Video"]:
        """By name, in order: this video as each camera saw it. A plain video has one, "frames"."""
        alone = self._selection.take(np.array([self._position]))
        names = list(self._index.cameras[self._index.shard[self.id]])
        cameras = [None, *names[1:]]
        return {name: Video(alone.with_camera(c), 0) for name, c in zip(names, cameras)}

    @property
    def times(self) -> Floats:
        """float64 (T,): each frame's seconds since the first frame of the whole video."""
        return self._rows(layout.TIME)

    @property
    def source_frames(self) -> Ints:
        """int64 (T,): each frame's number in the source file, which differs under `--fps`."""
        return self._rows(layout.SOURCE_FRAME)

    @property
    def arrays(self) -> Mapping[str, NDArray[Any]]:
        """By name: (T, ...), row for row with the frames. Each is read when it is looked up.

        Text is an array of `str` objects.
        """
        columns = self._selection.snapshot.locate(self.id)[0].contents.arrays

        def read(name: str) -> NDArray[Any]:
            rows = self._rows(f"{layout.ARRAYS}/{name}")
            if columns[name].dtype != contents.TEXT:
                return rows
            return np.array(reader.texts(self._selection.snapshot, self.id, name, rows), object)

        return _Arrays(list(columns), read)

    @property
    def audio_rate(self) -> int | None:
        """Samples a second of `audio`; None in a store that was built without `--audio`."""
        return self._selection.snapshot.manifest.settings.audio

    @property
    def audio(self) -> NDArray[np.float32]:
        """float32 (channels, samples) from -1 to 1, from the first frame's time. A video with no
        sound has no samples."""
        return timing.sound_of(self._selection, self._position)

    def frame_at(self, seconds: ArrayLike) -> Any:
        """Where in `video[...]` the frame is that is on screen at a time.

        It is the last one with a time of at most `seconds` + 1 ms, which forgives rounding.

        Args:
            seconds: A number or an array, counted as `times` is: in the whole video, for a segment
                too. A time before the video or after its end is refused.

        Returns:
            An int, or an int64 array of the same shape.

        Example:
            >>> video = fs.FrameStore("videos.store")["cats/a.mp4"]
            >>> video.frame_at(1.25), video[video.frame_at([0, 3.5])].shape
            (12, (2, 256, 256, 3))
        """
        asked, times = np.asarray(seconds), self.times
        if asked.dtype.kind not in "iuf":
            raise OptionError(f"seconds must be a number or an array of them; got {seconds!r:.80}.")
        asked = asked.astype(np.float64)
        frames = ticks.shown_at(times, asked)
        own = self._selection.take(np.array([self._position]))
        end = (own.start_times(0, times[:1]) + own.durations()).item()
        if (outside := asked[(frames < 0) | ~(asked <= end + ticks.TOLERANCE)]).size:
            raise RangeError(
                f"{self.key!r} has no frame at {outside[0]:g} s: here it runs from {times[0]:g} to "
                f"{end:g} s. Keep within that, with np.clip say."
            )
        return frames if asked.ndim else int(frames)

    def __len__(self) -> int:
        return self._frames

    def __iter__(self) -> Iterator[Pixels]:
        cache = GroupCache()
        for frame in range(self._frames):
            yield read_frames(self._selection, self._position, np.array([frame]), cache=cache)[0]

    def __getitem__(self, which: SupportsIndex | slice | Sequence[int] | Ints) -> Pixels:
        if isinstance(which, tuple):
            raise IndexTypeError(
                f"A video is indexed by frame alone; got {which}. Use video[t][y, x]."
            )
        if isinstance(which, slice):
            frames = np.arange(*which.indices(self._frames))
        else:
            try:
                frames = checks.indices("Frame", which, self._frames, "it")
            except RangeError as error:
                raise RangeError(f"{self.key!r}: {error}") from None
        pixels = read_frames(self._selection, self._position, frames.reshape(-1))
        return pixels if frames.ndim else pixels[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __eq__(self, other: object) -> bool:
        """Rows of an annotation table differ by their labels and columns too."""
        return isinstance(other, Video) and self._identity() == Video._identity(other)

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        snapshot, annotations = self._selection.snapshot, self._selection.annotations
        row = repr(annotations.row(self._position)) if annotations else "{}"
        place = snapshot.manifest.index_checksum, self.id, self._first, self._frames
        return *place, self._selection.camera, repr(self.label), row

    def __repr__(self) -> str:
        return f"Video(id={self.id}, key={self.key!r}, shape={self.shape}, label={self.label})"

    def _repr_html_(self) -> str:
        return notebook.of_video(self, self._selection.classes)


def read_frames(
    selection: Selection,
    position: int,
    frames: Ints,
    size: Size | None = None,
    cache: GroupCache | None = None,
) -> Pixels:
    """A new array of some frames of one video, resized to `size`. A `cache` is for a walk."""
    stored = Size(*selection.frame_sizes(np.array([position]))[0].tolist())
    window = Window.of(Box(0, 0, *stored), size or stored)
    if not len(frames):
        return np.empty((0, *window.size, 3), np.uint8)
    video, row = np.full_like(frames, selection.ids[position]), frames + selection.first[position]
    rows = Rows(selection.stream(), video, row, windows=[window], window=np.zeros_like(frames))
    hint = SequentialHint(cursors=1, span=1, step=1) if cache else None
    encoded = reader.fetch(selection.snapshot, {"frames": rows}, hint)["frames"]
    pixels: Pixels = reader.decode(selection.snapshot, [encoded], cache=cache)[0]
    return pixels
