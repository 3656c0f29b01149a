"""The other ways to read frames.

Each is an `Opener`: given a video's number, it returns a function that reads frames of that video.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

import framestore as fs
from benchmarks import measure
from framestore.common.shapes import Box, Pixels, Size

Read = Callable[[range, Pixels], object]  # Writes these frames into the given array.
Opener = Callable[[int], Read]


def jpeg_folder(folder: Path) -> Opener:
    videos = sorted(folder.iterdir())

    def open_video(video: int) -> Read:
        def read(frames: range, out: Pixels) -> None:
            for frame, target in zip(frames, out):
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
        return lambda frames, out: np.copyto(out, decode(frames)[:, *box.slices])

    return open_video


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
