"""Record episodes from a toy simulator, and learn from stripes which action led to each frame.

A square walks at random. One frame does not show how it came there, so the model compares each
with the one before, which it carries from batch to batch.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import framestore as fs

MOVES = np.array([[-2, 0], [2, 0], [0, -2], [0, 2]])
SIDE, ROWS, UNROLL = 16, 16, 4


def simulate(place: NDArray[np.int64], actions: NDArray[np.int64]) -> Iterator[NDArray[np.uint8]]:
    square = np.zeros((SIDE, SIDE, 3), np.uint8)
    square[:3, :3] = 255, 160, 0
    for action in actions:
        place = place + MOVES[action]
        yield np.roll(square, tuple(place), (0, 1))


random = np.random.default_rng(0)
with fs.Writer("simulator.store", overwrite=True) as writer:
    for episode in range(120):
        actions = random.integers(len(MOVES), size=random.integers(10, 30))
        frames = simulate(random.integers(SIDE, size=2), actions)
        split = "train" if episode < 100 else "val"
        writer.add(f"episode-{episode}", frames, fps=10, split=split, arrays={"action": actions})

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(6, 16, 5, padding=2, padding_mode="circular"),
    nn.ReLU(),
    nn.AdaptiveMaxPool2d(1),
    nn.Flatten(),
    nn.Linear(16, len(MOVES)),
)


def steps(split: str, carry: bool = True) -> Iterator[tuple[Tensor, Tensor]]:
    """The logits and the true actions of the frames that have one before them."""
    videos = fs.FrameStore("simulator.store").select(split=split)
    last = torch.zeros(ROWS, 1, SIDE, SIDE, 3)
    for batch in fs.Loader(fs.StripeDataset(videos, ROWS, UNROLL, tail="pad", fields=["action"])):
        now = batch["frames"] / 255
        before, last = torch.cat([last, now[:, :-1]], 1), now[:, -1:]
        known = batch["mask"] & ~batch["reset"]
        pairs = torch.cat([before * carry, now], -1)[known]
        yield model(pairs.permute(0, 3, 1, 2)), batch["action"][known]


def accuracy(carry: bool) -> float:
    right = [logits.argmax(1) == actions for logits, actions in steps("val", carry)]
    return float(torch.cat(right).float().mean())


optimizer = torch.optim.Adam(model.parameters(), 1e-2)
for _ in range(3):
    for logits, taken in steps("train"):
        loss = nn.functional.cross_entropy(logits, taken)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    print(f"validation accuracy: {accuracy(carry=True):.0%} of actions")
    print(f"without the frame before: {accuracy(carry=False):.0%}")
