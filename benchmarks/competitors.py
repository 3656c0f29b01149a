"""The readers that are compared alone, each with the settings to try."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers, readers
from benchmarks.readers import Epoch, Pattern

TORCHCODEC, DECORD, SPDL = DECODERS = "torchcodec", "decord", "SPDL"
FOLDER, SHORT_GOP = "folder of JPEGs", "torchcodec, keyframe every 2 frames"
STORES = {"framestore raw": "raw", "framestore JPEG": "jpeg", "framestore H.264": "h264"}
SEEK_MODES = "exact", "approximate"
Settings = dict[str, Callable[[Pattern], Epoch]]


class Competitor(NamedTuple):
    folder: Path  # The files that it reads.
    settings: Settings
    kinds: tuple[str, ...] = ("clips", "cold", "stripes")  # How it is timed.


def _decoder(work: Path, folder: str, decoder: Callable[..., peers.Decode]) -> Competitor:
    """A thread for each core, each with its own decoder. Threads inside a decoder are slower."""
    settings: Settings = {}
    for mode in SEEK_MODES if decoder is peers.torchcodec else [""]:
        configured = partial(decoder, threads=1, **{"seek_mode": mode} if mode else {})
        opener = peers.video_files(work / folder, work / "raw", configured, folder != "videos")
        settings[mode] = partial(readers.peer, work / "raw", opener)
    return Competitor(work / folder, settings)


def stores_and_decoders(work: Path) -> dict[str, Competitor]:
    """The three codecs through a Loader, and the three decoders on the videos."""
    ours = {
        n: Competitor(work / c, {"": partial(readers.loader, work / c)}) for n, c in STORES.items()
    }
    return ours | {
        TORCHCODEC: _decoder(work, "videos", peers.torchcodec),
        DECORD: _decoder(work, "videos", peers.decord),
        # Its sampling starts at a keyframe each time, so it is not how one would read in order.
        SPDL: _decoder(work, "videos", peers.spdl)._replace(kinds=("clips", "cold")),
    }


def all_competitors(work: Path) -> dict[str, Competitor]:
    raw, jpegs = work / "raw", peers.jpeg_folder(work / "frames")
    return stores_and_decoders(work) | {
        SHORT_GOP: _decoder(work, "short-gop", peers.torchcodec),
        FOLDER: Competitor(work / "frames", {"": partial(readers.peer, raw, jpegs)}),
        "framestore raw, in a DataLoader's workers": Competitor(
            raw, {"": partial(readers.dataloader, raw)}, ("clips", "stripes")
        ),
    }
