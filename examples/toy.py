"""What the examples share: a store of data_samples/, and a small encoder for single frames."""

from pathlib import Path

import torch
from torch import Tensor, nn

import framestore as fs

SAMPLES = Path(__file__).resolve().parent.parent / "data_samples"


def train_and_validation() -> list[fs.FrameStore]:
    """Builds toy.store in the current folder. The next call finds nothing new to decode."""
    fs.build(SAMPLES, "toy.store", size="24x24", fit="stretch", quiet=True)
    return fs.FrameStore("toy.store").random_split([0.75, 0.25], seed=0)


class Encoder(nn.Module):
    """uint8 (B, T, 24, 24, 3) to float (B, T, 32): where in the frame each of 16 features is."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.places = torch.cartesian_prod(*[torch.linspace(-3, 3, 12)] * 2)

    def forward(self, frames: Tensor) -> Tensor:
        maps = self.features(frames.flatten(0, 1).permute(0, 3, 1, 2) / 16)
        places: Tensor = maps.flatten(2).softmax(2) @ self.places
        return places.reshape(*frames.shape[:2], 32)
