"""Decode a folder of videos once; then read any frame at the speed of memory.

Names load on first use, so that building needs no torch and reading no ffmpeg.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from framestore.errors import (
    BuildError,
    FrameStoreError,
    FrameStoreWarning,
    InputError,
    MissingExtraError,
    OptionError,
    StoreError,
)

__version__ = "0.4.0"

if TYPE_CHECKING:
    from framestore.ingest.build import build as build
    from framestore.ingest.curate import remove as remove
    from framestore.ingest.curate import update as update
    from framestore.ingest.report import BuildReport as BuildReport
    from framestore.ingest.writer import Writer as Writer
    from framestore.sampling.crops import AspectCrop as AspectCrop
    from framestore.sampling.crops import CenterCrop as CenterCrop
    from framestore.sampling.crops import RandomCrop as RandomCrop
    from framestore.sampling.crops import RandomResizedCrop as RandomResizedCrop
    from framestore.sampling.crops import ThreeCrop as ThreeCrop
    from framestore.store.framestore import FrameStore as FrameStore
    from framestore.store.video import Video as Video
    from framestore.store.video_reader import VideoReader as VideoReader
    from framestore.training.augment import Augment as Augment
    from framestore.training.collate import collate as collate
    from framestore.training.dataiter import DataIter as DataIter
    from framestore.training.datasets import ClipDataset as ClipDataset
    from framestore.training.datasets import StepDataset as StepDataset
    from framestore.training.datasets import StripeDataset as StripeDataset
    from framestore.training.datasets import VideoDataset as VideoDataset
    from framestore.training.loader import Loader as Loader
    from framestore.training.samplers import BucketSampler as BucketSampler
    from framestore.training.samplers import EpochSampler as EpochSampler
    from framestore.training.video_decoder import VideoDecoder as VideoDecoder

_MODULES = {
    "ingest.build": ["build"],
    "ingest.curate": ["remove", "update"],
    "ingest.report": ["BuildReport"],
    "ingest.writer": ["Writer"],
    "store.framestore": ["FrameStore"],
    "store.video": ["Video"],
    "store.video_reader": ["VideoReader"],
    "sampling.crops": ["AspectCrop", "CenterCrop", "RandomCrop", "RandomResizedCrop", "ThreeCrop"],
    "training.augment": ["Augment"],
    "training.collate": ["collate"],
    "training.dataiter": ["DataIter"],
    "training.datasets": ["ClipDataset", "StepDataset", "StripeDataset", "VideoDataset"],
    "training.loader": ["Loader"],
    "training.samplers": ["BucketSampler", "EpochSampler"],
    "training.video_decoder": ["VideoDecoder"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = [
    "BuildError",
    "FrameStoreError",
    "FrameStoreWarning",
    "InputError",
    "OptionError",
    "StoreError",
    "__version__",
]
__all__ += _HOMES

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'framestore' has no attribute {name!r}")
        try:
            module = import_module(f"framestore.{_HOMES[name]}")
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise MissingExtraError(f"framestore.{name}", "torch") from error
        globals()[name] = getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
