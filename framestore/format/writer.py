"""Writing a shard: videos are appended as they come, and the folder is renamed when whole."""

import errno
import json
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from framestore.common import cores
from framestore.common.shapes import Pixels, Size
from framestore.format import contents, disk, layout
from framestore.format.codecs.codec import Codec
from framestore.format.contents import TEXT, Camera, Column, Contents
from framestore.format.index import Row

Frame = tuple[Sequence[Pixels], float, int]  # Each camera's picture, time, number in the source.
Blocks = Iterable[ArrayLike]  # Rows of an array, some at a time.
_WRITE_BACK = 8 << 20


class Chunk(NamedTuple):
    """A camera's bytes as they are stored, and the time and source frame of each frame in them."""

    data: bytes | memoryview
    times: Sequence[float]
    source_frames: Sequence[int]
    camera: int = 0  # Its place among the cameras.
    lengths: Sequence[int] | None = None  # If it is several chunks, back to back.


class _File:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(path, "xb", buffering=0)  # noqa: SIM115
        self.close = self._file.close
        self.end = self._written_back = 0

    def append(self, data: bytes | memoryview) -> int:
        fd, length = self._file.fileno(), memoryview(data).nbytes
        disk.append(self._file, data)
        self.end += length
        waiting = self.end - self._written_back
        if waiting >= _WRITE_BACK and hasattr(os, "posix_fadvise"):
            # On dirty pages this only starts the write to disk, so that the last sync is short.
            os.posix_fadvise(fd, self._written_back, waiting, os.POSIX_FADV_DONTNEED)
            self._written_back = self.end
        return length

    def cut(self, end: int) -> None:
        self.end = self._written_back = self._file.truncate(self._file.seek(end))

    def finish(self) -> None:
        disk.sync(self._file.fileno())
        self.close()


def _numbered(blocks: Blocks, numbers: dict[str, int]) -> Iterator[list[int]]:
    """Blocks of text as numbers. `numbers` gains each new value."""
    for block in blocks:
        values = np.asarray(block, object).tolist()
        yield [numbers.setdefault(str(value), len(numbers)) for value in values]


class ShardWriter:
    """Whole videos, back to back, in the new folder `folder`.

    All have the same `cameras`, which gives each one's frame size, the same `arrays`, and sound of
    `channels` if that is given. One size stands for one plain camera.
    """

    def __init__(
        self,
        folder: Path,
        cameras: Size | Mapping[str, Size],
        codec: Codec,
        threads: int = 1,
        arrays: Mapping[str, Column] | None = None,
        channels: int | None = None,
    ) -> None:
        self._folder, self._codec, self._threads = folder, codec, threads
        sizes = {layout.FRAMES: cameras} if isinstance(cameras, Size) else cameras
        empty = {name: Camera(size) for name, size in sizes.items()}
        self._empty = Contents(codec, empty, 0, codec.group, arrays or {}, channels)
        self._lengths = {folder: array("q") for folder in self._empty.camera_folders}  # Of chunks.
        # While a video is under way: the count of chunks, and the files' ends, before it.
        self._rollback: tuple[int, dict[str, int]] | None = None
        folder.mkdir()
        self._files = {name: _File(folder / f.name) for name, f in self._empty.files.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    @property
    def written(self) -> int:
        return sum(file.end for file in self._files.values())

    def add(
        self,
        frames: Iterable[tuple[Pixels, float, int]],
        arrays: Mapping[str, Blocks] | None = None,
        audio: Blocks = (),
    ) -> Row:
        """`add_chunks` for the frames of one camera, each with its time and source frame."""
        alone = (([pixels], time, number) for pixels, time, number in frames)
        return self.add_chunks(self.encoded(alone), arrays, audio)

    def add_chunks(
        self,
        chunks: Iterable[Chunk],
        arrays: Mapping[str, Blocks] | None = None,
        audio: Blocks = (),
        approve: Callable[[str], None] | None = None,
    ) -> Row:
        """Append one video and return its place. If anything raises, nothing of it is kept.

        The cameras' chunks may come mixed. `arrays` and `audio` are read after them, so they may
        be generators that depend on which frames there were. `approve` may refuse the checksum.
        """
        self._drop_partial_video()
        first = len(self._lengths[layout.FRAMES])
        ends = {name: file.end for name, file in self._files.items()}
        self._rollback = first, ends
        try:
            place = self._append(chunks, arrays or {}, audio)
            if approve:
                approve(place["checksum"])
        except BaseException:
            self._drop_partial_video()
            raise
        self._rollback = None
        written = sum(self._files[name].end - end for name, end in ends.items())
        return place | {
            "start": first * self._codec.group,
            "height": self._empty.size.height,
            "width": self._empty.size.width,
            "bytes": written + 16 * sum(len(each) - first for each in self._lengths.values()),
            "arrays": contents.encode_arrays(self._empty.arrays),
            "cameras": contents.encode_cameras(self._empty.cameras),
        }

    def _drop_partial_video(self) -> None:
        if self._rollback:
            chunks, ends = self._rollback
            for lengths in self._lengths.values():
                del lengths[chunks:]
            for name, end in ends.items():
                self._files[name].cut(end)
            self._rollback = None

    def _append(self, chunks: Iterable[Chunk], arrays: Mapping[str, Blocks], audio: Blocks) -> Row:
        folders = list(self._lengths)
        hashes = [xxhash.xxh3_64() for _ in folders]
        times, sources = array("d"), array("q")
        for chunk in chunks:
            length = self._files[folders[chunk.camera]].append(chunk.data)
            self._lengths[folders[chunk.camera]].extend(chunk.lengths or [length])
            hashes[chunk.camera].update(chunk.data)
            if chunk.camera == 0:
                times.extend(chunk.times)
                sources.extend(chunk.source_frames)
        if len(set(map(len, self._lengths.values()))) > 1:
            raise ValueError("the cameras differ in length")
        hashed, *others = hashes
        blocks: dict[str, Blocks] = {layout.TIME: [times], layout.SOURCE_FRAME: [sources]}
        blocks[layout.AUDIO] = audio
        texts: dict[str, dict[str, int]] = {}
        for name, column in sorted(self._empty.arrays.items()):
            rows = arrays[name]
            if column.dtype == TEXT:
                rows = _numbered(rows, texts.setdefault(name, {}))
            blocks[f"{layout.ARRAYS}/{name}"] = rows
        place = {"frames": len(times)} | self._append_arrays(blocks, len(times), hashed)
        hashed.update(b"".join(other.digest() for other in others))
        values = json.dumps({name: list(each) for name, each in texts.items()}) if texts else None
        return place | {"checksum": hashed.hexdigest(), "texts": values}

    def _append_arrays(
        self, blocks: Mapping[str, Blocks], frames: int, hashed: xxhash.xxh3_64
    ) -> Row:
        """Return the place of the sound."""
        place: Row = {}
        for name, column in self._empty.columns.items():
            file = self._files[name]
            start = file.end // column.bytes
            for block in blocks[name]:
                data = np.ascontiguousarray(block, column.stored).reshape(-1).view(np.uint8).data
                hashed.update(data)
                file.append(data)
            rows = file.end // column.bytes - start
            if name == layout.AUDIO:
                place |= {"audio_start": start, "audio_samples": rows}
            elif rows == frames:
                hashed.update(filler := bytes(-rows % self._codec.group * column.bytes))
                file.append(filler)
            else:
                raise ValueError(f"{name} has {rows:,} rows for {frames:,} frames")
        return place

    def encoded(self, frames: Iterator[Frame]) -> Iterator[Chunk]:
        def encode(part: tuple[list[Frame], int]) -> Chunk:
            group, camera = part
            pictures, times, sources = zip(*group)
            data = self._codec.encode([each[camera] for each in pictures])
            if self._codec.checked:
                data = bytes(data) + contents.crc(bytes(data))
            return Chunk(data, times, sources, camera)

        groups = iter(lambda: list(islice(frames, self._codec.group)), [])
        parts = ((group, camera) for group in groups for camera in range(len(self._lengths)))
        # With one thread's share of the machine, encoding still overlaps ffmpeg's decoding.
        threads = 1 if self._codec.typical_ratio == 1 else self._threads
        return cores.in_order(encode, parts, threads, self._codec.group)

    def finish(self, final: Path, rows: Iterable[Row], attributes: dict[str, Any]) -> list[Row]:
        """Sync the shard and rename it to `final`. If another task got there first, that wins.

        `rows` gain what the index says of their shard, and are kept among its `attributes`.
        A signal handler may call this in the middle of `add`, whose video is then left out.
        """
        self._drop_partial_video()
        folder, sound = self._folder, self._files.get(layout.AUDIO)
        for name, lengths in self._lengths.items():
            self._files[name].append(contents.table(np.asarray(lengths)))
        cameras = [
            Camera(size, self._files[name].end)
            for name, (size, _) in self._empty.camera_folders.items()
        ]
        held = replace(
            self._empty,
            cameras=dict(zip(self._empty.cameras, cameras)),
            frames=len(self._lengths[layout.FRAMES]) * self._codec.group,
            samples=sound.end // self._empty.columns[layout.AUDIO].bytes if sound else 0,
        )
        place = {
            "shard": final.name,
            "shard_frames": held.frames,
            "shard_bytes": cameras[0].bytes,
            "cameras": contents.encode_cameras(held.cameras),
            "shard_samples": held.samples if sound else None,
            "chunk_frames": held.group,
        }
        rows = [row | place for row in rows]
        for file in self._files.values():
            file.finish()  # Windows drives under WSL refuse to rename a folder with a file open.
        documents = {**held.documents(), ".": contents.group(attributes | {"rows": rows})}
        for name, document in documents.items():
            disk.write(folder / name / layout.METADATA, json.dumps(document).encode())
            disk.sync_folder(folder / name)
        try:
            disk.rename(folder, final)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        return rows
