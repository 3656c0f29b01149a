"""The other ways to read frames. Each opens a video by its number, for a function to read."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import simplejpeg
import zarr

import framestore as fs
from benchmarks import measure
from framestore.checks import Pixels

Read = Callable[[range, Pixels], object]  # These frames, into this array.
Opener = Callable[[int], Read]


def _slice(frames: range, start: int = 0) -> slice:
    return slice(start + frames.start, start + frames.stop, frames.step)


def bare_copy(raw: Path) -> Opener:
    rows = fs.FrameStore(raw).table.to_pylist()

    @cache
    def open_video(video: int) -> Read:
        row = rows[video]
        shape = row["start"] + row["frames"], row["height"], row["width"], 3
        path = raw / "shards" / row["shard"] / "frames" / "c.0.0.0.0"
        pixels = np.asarray(np.memmap(path, np.uint8, "r", shape=shape))[row["start"] :]
        return lambda frames, out: np.copyto(out, pixels[_slice(frames)])

    return open_video


def stock_zarr(raw: Path) -> Opener:
    rows = fs.FrameStore(raw).table.to_pylist()

    def open_video(video: int) -> Read:
        row = rows[video]
        array = zarr.open_array(raw / "shards" / row["shard"] / "frames", mode="r")
        return lambda frames, out: np.copyto(out, array[_slice(frames, row["start"])])

    return open_video


def jpeg_folder(folder: Path) -> Opener:
    videos = sorted(folder.iterdir())

    def open_video(video: int) -> Read:
        def read(frames: range, out: Pixels) -> None:
            for frame, target in zip(frames, out):
                with open(f"{videos[video]}/{frame:06}.jpg", "rb") as file:
                    simplejpeg.decode_jpeg(file.read(), buffer=target)

        return read

    return open_video


def torchcodec(folder: Path, seek_mode: str, threads: int) -> Opener:
    from torchcodec.decoders import VideoDecoder

    paths = measure.files(folder)

    def open_video(video: int) -> Read:
        decoder = VideoDecoder(
            paths[video], dimension_order="NHWC", seek_mode=seek_mode, num_ffmpeg_threads=threads
        )
        return lambda frames, out: np.copyto(
            out, decoder.get_frames_in_range(frames.start, frames.stop, frames.step).data.numpy()
        )

    return open_video


def decord(folder: Path, threads: int) -> Opener:
    from decord import VideoReader

    paths = measure.files(folder)

    def open_video(video: int) -> Read:
        reader = VideoReader(str(paths[video]), num_threads=threads)
        return lambda frames, out: np.copyto(out, reader.get_batch(list(frames)).asnumpy())

    return open_video
