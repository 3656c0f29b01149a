"""Learn a robot's next eight actions from two cameras, with a sample for every step.

A hand moves to a goal in space. The camera above cannot see height, and the one at the side cannot
see depth, so the policy needs both.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import framestore as fs

SIDE, STEPS, CHUNK = 16, 12, 8
AXES = {"top": [0, 1], "side": [0, 2]}


def film(hand: NDArray[np.float64], goal: NDArray[np.float64]) -> NDArray[np.uint8]:
    """The hand is a red spot at (T, 2) places, and the goal a green one."""
    grid = np.moveaxis(np.indices((SIDE, SIDE)), 0, -1)
    frames = np.zeros((len(hand), SIDE, SIDE, 3), np.uint8)
    frames[..., 0] = 255 * np.exp(-np.square(grid - hand[:, None, None]).sum(-1) / 2)
    frames[..., 1] = 255 * np.exp(-np.square(grid - goal).sum(-1) / 2)
    return frames


random = np.random.default_rng(0)
with fs.Writer("reach.store", overwrite=True) as writer:
    for episode in range(100):
        start, goal = random.uniform(2, SIDE - 3, (2, 3))
        hand = goal + (start - goal) * 0.9 ** np.arange(STEPS + 1)[:, None]
        cameras = {name: film(hand[:-1, axes], goal[axes]) for name, axes in AXES.items()}
        actions = np.diff(hand, axis=0).astype(np.float32)
        writer.add(f"episode-{episode}", cameras, fps=10, arrays={"action": actions})

train, validation = fs.FrameStore("reach.store").random_split([0.8, 0.2], seed=0)
scale = torch.tensor(train.stats("action")["std"], dtype=torch.float32)


class Policy(nn.Module):
    """Finds four keypoints in each camera, and maps their places to a chunk of actions."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Conv2d(3, 4, 3, padding=1)
        self.places = torch.cartesian_prod(*[torch.linspace(-2, 2, SIDE)] * 2)
        self.head = nn.Linear(2 * 4 * 2, CHUNK * 3)

    def forward(self, top: Tensor, side: Tensor) -> Tensor:
        maps = [self.features(camera / 16).flatten(2).softmax(2) for camera in (top, side)]
        chunk: Tensor = self.head((torch.cat(maps, 1) @ self.places).flatten(1))
        return chunk.reshape(-1, CHUNK, 3)


def loader(episodes: fs.FrameStore) -> fs.Loader:
    steps = fs.StepDataset(episodes, offsets={"action": range(CHUNK)}, layout="TCHW")
    return fs.Loader(steps, batch_size=64, shuffle=True)


def errors(batch: dict[str, Tensor], with_side: bool = True) -> Tensor:
    """In standard deviations, of each action that lies within its episode."""
    chunk: Tensor = policy(batch["top"], batch["side"] * with_side)
    return (chunk - batch["action"] / scale)[batch["action_mask"]]


def accuracy(with_side: bool) -> float:
    found = torch.cat([errors(batch, with_side) for batch in loader(validation)])
    return float((found.abs() < 0.25).all(1).float().mean())


torch.manual_seed(0)
policy, batches = Policy(), loader(train)
optimizer = torch.optim.Adam(policy.parameters(), 2e-2)
for _ in range(20):
    for batch in batches:
        optimizer.zero_grad()
        errors(batch).square().mean().backward()
        optimizer.step()

with torch.no_grad():
    print(f"validation accuracy: {accuracy(True):.0%} of actions are near the true ones")
    print(f"without the camera at the side: {accuracy(False):.0%}")
