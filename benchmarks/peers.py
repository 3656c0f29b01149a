"""The other ways to read frames.

Each is an `Opener`: given a video's number, it returns a function that reads frames of that video.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
import zarr

import framestore as fs
from benchmarks import measure
from framestore.common.shapes import Box, Pixels, Size
from framestore.sampling.crops import Window


class FrameRequest(NamedTuple):
    """Which frames of a video to read, and which part of each."""

    frames: range
    window: Window

    def slice(self, start: int = 0) -> slice:
        return slice(start + self.frames.start, start + self.frames.stop, self.frames.step)


Read = Callable[[FrameRequest, Pixels], object]  # Writes the frames into the given array.
Opener = Callable[[int], Read]
Painter = Callable[[Window], Callable[[Pixels, Pixels], object]]


def _memory_mapped(raw: Path) -> Callable[[int], Pixels]:
    rows = fs.FrameStore(raw).table.to_pylist()

    @cache
    def pixels(video: int) -> Pixels:
        row = rows[video]
        shape = row["start"] + row["frames"], row["height"], row["width"], 3
        path = raw / "shards" / row["shard"] / "frames" / "c.0.0.0.0"
        return np.asarray(np.memmap(path, np.uint8, "r", shape=shape))[row["start"] :]

    return pixels


def bare_copy(raw: Path) -> Opener:
    pixels = _memory_mapped(raw)
    return lambda video: lambda request, out: np.copyto(out, pixels(video)[request.slice()])


def bare_crop(raw: Path, painter: Painter) -> Opener:
    pixels = _memory_mapped(raw)

    def read(video: int, request: FrameRequest, out: Pixels) -> None:
        paint = painter(request.window)
        for frame, target in zip(
            pixels(video)[request.slice(), *request.window.source.slices], out
        ):
            paint(frame, target)

    return lambda video: lambda request, out: read(video, request, out)


def resize_and_flip(window: Window) -> Callable[[Pixels, Pixels], object]:
    def paint(frame: Pixels, out: Pixels) -> None:
        cv2.resize(frame, window.size[::-1], out)
        if window.flip:
            cv2.flip(out, 1, out)

    return paint


def warp(window: Window) -> Callable[[Pixels, Pixels], object]:
    matrix = np.array(window._replace(source=Box(0, 0, *window.source[2:])).affine())
    matrix[:, 2] += matrix.diagonal() / 2 - 0.5
    size, how = window.size[::-1], (cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    return lambda frame, out: cv2.warpAffine(frame, matrix, size, out, *how)


def plain_zarr(raw: Path) -> Opener:
    rows = fs.FrameStore(raw).table.to_pylist()

    def open_video(video: int) -> Read:
        row = rows[video]
        array = zarr.open_array(raw / "shards" / row["shard"] / "frames", mode="r")
        return lambda request, out: np.copyto(out, array[request.slice(row["start"])])

    return open_video


def jpeg_folder(folder: Path) -> Opener:
    videos = sorted(folder.iterdir())

    def open_video(video: int) -> Read:
        def read(request: FrameRequest, out: Pixels) -> None:
            for frame, target in zip(request.frames, out):
                with open(f"{videos[video]}/{frame:06}.jpg", "rb") as file:
                    simplejpeg.decode_jpeg(file.read(), buffer=target)

        return read

    return open_video


Decode = Callable[[range], Any]  # (T, H, W, 3)
Decoder = Callable[[Path, Size | None], Decode]  # It scales to the size, if one is given.


def video_files(folder: Path, raw: Path, decoder: Decoder, prescaled: bool = False) -> Opener:
    """A decoder that scales and crops as the store was built, unless the files are `prescaled`."""
    paths, rows = measure.files(folder), fs.FrameStore(raw).table.to_pylist()

    def open_video(video: int) -> Read:
        row = rows[video]
        source = Size(row["source_height"], row["source_width"])
        scaled = Size(round(source.height * row["scale_y"]), round(source.width * row["scale_x"]))
        corner = (0, 0) if prescaled else (-int(row["shift_y"]), -int(row["shift_x"]))
        box = Box(*corner, row["height"], row["width"])
        decode = decoder(paths[video], None if prescaled or scaled == source else scaled)
        return lambda request, out: np.copyto(out, decode(request.frames)[:, *box.slices])

    return open_video


def jpeg_files(folder: Path, size: Size | None) -> Decode:
    """One video's folder of JPEGs, which have the store's size already."""

    def read(frame: int) -> Any:
        return simplejpeg.decode_jpeg((folder / f"{frame:06}.jpg").read_bytes())

    return lambda frames: np.stack([read(frame) for frame in frames])


def torchcodec(path: Path, size: Size | None, seek_mode: str, threads: int) -> Decode:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(
        path,
        dimension_order="NHWC",
        seek_mode=seek_mode,
        num_ffmpeg_threads=threads,
        transforms=[Resize(size)] if size else None,
    )
    return lambda at: decoder.get_frames_in_range(at.start, at.stop, at.step).data.numpy()


def decord(path: Path, size: Size | None, threads: int) -> Decode:
    from decord import VideoReader

    reader = VideoReader(str(path), num_threads=threads, **size._asdict() if size else {})
    return lambda frames: reader.get_batch(list(frames)).asnumpy()


def spdl(path: Path, size: Size | None, threads: int) -> Decode:
    """The file is demuxed once, and its packets stay in memory."""
    from spdl import io

    packets = io.demux_video(str(path))
    config = io.decode_config(decoder_options={"threads": str(threads)})
    scale = f"scale={size.width}:{size.height}," if size else ""

    def decode(frames: range) -> Any:
        pictures = io.sample_decode_video(
            packets.clone(), list(frames), decode_config=config, filter_desc=f"{scale}format=rgb24"
        )
        return io.to_numpy(io.convert_frames(pictures))

    return decode
