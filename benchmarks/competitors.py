"""The readers that are compared, each with the settings to try."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import framestore as fs
from benchmarks import peers, readers
from benchmarks.readers import CORES, CROP, Epoch, Pattern
from framestore.common.text import count
from framestore.sampling.crops import Crop
from framestore.store.resample import resampler

COPY, COPIES = "bare copy (the ceiling)", "bare copy, into four batches in turn"
RAW, JPEG, H264 = "framestore raw", "framestore JPEG", "framestore H.264"
CROPPED, RESIZED = "framestore raw, RandomCrop and flip", "framestore raw, RandomResizedCrop"
OPENCV, OPENCV_ANTIALIASED = "those crops in bare OpenCV", "those crops in bare OpenCV, antialiased"
NO_WORKERS, WORKERS = "framestore raw, DataLoader", "framestore raw, DataLoader with workers"
FOLDER, SHORT_GOP = "folder of JPEGs", "torchcodec, keyframe every 2 frames"
TORCHCODEC, DECORD, SPDL = DECODERS = "torchcodec", "decord", "SPDL"
STORES = {RAW: "raw", JPEG: "jpeg", H264: "h264"}
SEEK_MODES = "exact", "approximate"


class Competitor(NamedTuple):
    folder: Path  # The files that it reads.
    settings: dict[str, Callable[[Pattern], Epoch]]
    crop: Crop | None = None
    kinds: tuple[str, ...] = ("clips", "stripes")  # The patterns that it reads.
    cold: bool = True  # Whether it is also timed with an empty page cache.


def _peer(
    raw: Path, opener: Callable[[], peers.Opener], threads: int = CORES, crop: Crop | None = None
) -> Callable[[Pattern], Epoch]:
    return lambda pattern: readers.peer(raw, pattern, opener(), threads, crop=crop)


def _decoder_competitor(
    folder: Path, raw: Path, decoder: Callable[..., peers.Decode], prescaled: bool = False
) -> Competitor:
    """A thread for each core, each with its own decoder. Threads inside a decoder are slower."""
    settings = {}
    for mode in SEEK_MODES if decoder is peers.torchcodec else [""]:
        configured = partial(decoder, threads=1, **{"seek_mode": mode} if mode else {})
        settings[mode] = _peer(raw, partial(peers.video_files, folder, raw, configured, prescaled))
    # SPDL's sampling starts at a keyframe each time, so it is not how one would read in order.
    if decoder is peers.spdl:
        return Competitor(folder, settings, kinds=("clips",))
    return Competitor(folder, settings)


def decoders(work: Path) -> dict[str, Competitor]:
    found: dict[str, Callable[..., peers.Decode]] = {
        TORCHCODEC: peers.torchcodec,
        DECORD: peers.decord,
        SPDL: peers.spdl,
    }
    return {
        name: _decoder_competitor(work / "videos", work / "raw", each)
        for name, each in found.items()
    }


def codecs_and_decoders(work: Path) -> dict[str, Competitor]:
    """The three codecs through a Loader, and the three decoders on the videos."""
    ours = {
        n: Competitor(work / c, {"": partial(readers.loader, work / c)}) for n, c in STORES.items()
    }
    return ours | decoders(work)


def all_competitors(work: Path) -> dict[str, Competitor]:
    """Those of `codecs_and_decoders`, and the baselines, DataLoaders and crops."""
    raw, main = work / "raw", codecs_and_decoders(work)
    side = min(224, *fs.FrameStore(raw)[0].shape[1:3])

    def baseline(
        folder: Path, opener: Callable[[Path], peers.Opener], cold: bool = True
    ) -> Competitor:
        settings = {count(n, "thread"): _peer(raw, partial(opener, folder), n) for n in {1, CORES}}
        return Competitor(folder, settings, cold=cold)

    def cropped(store: Path, crop: Crop) -> Competitor:
        return Competitor(
            store, {"": partial(readers.loader, store, crop=crop)}, crop, ("clips",), False
        )

    def opencv(painters: dict[str, peers.Painter]) -> Competitor:
        openers = {name: partial(peers.bare_crop, raw, each) for name, each in painters.items()}
        settings = {name: _peer(raw, opener, crop=CROP) for name, opener in openers.items()}
        return Competitor(raw, settings, CROP, ("clips",), False)

    def dataloader(workers: int) -> Competitor:
        return Competitor(raw, {"": partial(readers.dataloader, raw, workers=workers)}, cold=False)

    def four_batches(pattern: Pattern) -> Epoch:
        return readers.peer(raw, pattern, peers.bare_copy(raw), buffers=4)

    with_frames = "clips", "stripes", "frames"
    return main | {
        RAW: main[RAW]._replace(kinds=with_frames),
        SHORT_GOP: _decoder_competitor(work / "short-gop", raw, peers.torchcodec, prescaled=True),
        FOLDER: baseline(work / "frames", peers.jpeg_folder),
        "zarr's own reader, raw": baseline(raw, peers.plain_zarr, cold=False),
        COPY: baseline(raw, peers.bare_copy, cold=False)._replace(kinds=with_frames),
        COPIES: Competitor(raw, {"": four_batches}, kinds=with_frames, cold=False),
        NO_WORKERS: dataloader(0),
        WORKERS: dataloader(CORES),
        CROPPED: cropped(raw, fs.RandomCrop(side, flip=True)),
        RESIZED: cropped(raw, CROP),
        OPENCV: opencv({"resize": peers.resize_and_flip, "warpAffine": peers.warp}),
        OPENCV_ANTIALIASED: opencv({"": resampler}),
    }
