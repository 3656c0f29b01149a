"""Comparing LeRobot's items from a store with those from its own files."""

import torch
from lerobot.datasets import LeRobotDataset


def opened(root, **options):
    return LeRobotDataset("local/set", root=root, **options)


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        if not isinstance(expected, torch.Tensor):
            assert ours[key] == expected
            continue
        assert (key, ours[key].shape, ours[key].dtype) == (key, expected.shape, expected.dtype)
        if key in ("observation.images.top", "observation.images.wrist"):
            white = 255 if expected.dtype == torch.uint8 else 1
            error = ((ours[key].float() - expected) / white).square().mean((-1, -2, -3))
            assert -10 * error.max().log10() >= 40
        else:
            assert torch.equal(ours[key], expected), key
