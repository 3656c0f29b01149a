"""The training step that readers feed. Like one that drives a GPU, it is all small operations."""

import torch
from torch import Tensor, nn

_WIDTH, _CLASSES = 16, 10


class EagerStep:
    """Six transformer layers of width 16, backward and AdamW, on one thread."""

    def __init__(self) -> None:
        torch.set_num_threads(1)
        layer = nn.TransformerEncoderLayer(_WIDTH, 2, 4 * _WIDTH, 0.0, batch_first=True)
        self._model = nn.Sequential(
            nn.Linear(4 * 4 * 3, _WIDTH),
            nn.TransformerEncoder(layer, 6),
            nn.Linear(_WIDTH, _CLASSES),
        )
        self._optimizer = torch.optim.AdamW(self._model.parameters())

    def __call__(self, frames: Tensor) -> None:
        """`frames` is uint8 (B, T, 3, 224, 224). Each gives one token, from 4×4 of its pixels."""
        tokens = frames[..., ::56, ::56].flatten(2) / 255
        labels = torch.arange(len(frames)) % _CLASSES
        nn.functional.cross_entropy(self._model(tokens).mean(1), labels).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
