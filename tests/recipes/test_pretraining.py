import math
import re
from argparse import Namespace
from itertools import combinations

import torch
from transformers import VideoMAEConfig, VideoMAEModel

import framestore as fs
from examples import pretrain_views


def test_it_trains_and_saves_an_encoder(run, balls, videomae, tmp_path):
    options = "--epochs=2", "--batch-size=16", "--small-size=16", "--small-views=3", "--workers=1"
    output = run("pretrain_views.py", balls, videomae, *options)
    losses = list(map(float, re.findall(r"loss (\S+)", output)))
    assert len(losses) == 2 and all(map(math.isfinite, losses))
    encoder = VideoMAEModel.from_pretrained(tmp_path / "encoder")
    assert encoder(torch.zeros(1, 4, 3, 32, 32)).last_hidden_state.shape == (1, 32, 32)


def test_each_view_has_its_own_augmentation_for_all_its_frames(videomae, out):
    """The video has one colour, so only an augmentation can tell its views apart."""
    with fs.Writer(out) as writer:
        writer.add("a", torch.tensor([200, 120, 40], dtype=torch.uint8).expand(4, 48, 48, 3), fps=5)
    args = Namespace(fps=5, small_size=16, small_views=3)
    clips = pretrain_views.views_of(
        fs.FrameStore(out), VideoMAEConfig.from_pretrained(videomae), args
    )
    torch.manual_seed(0)
    [batch] = fs.Loader(clips, 8, sampler=[0] * 8)
    assert (batch["second"].shape, batch["small"].shape) == (
        (8, 4, 3, 32, 32),
        (8, 3, 4, 3, 16, 16),
    )
    views = [batch["frames"], batch["second"], *batch["small"].unbind(1)]
    assert all((view == view[:, :1]).all() for view in views)
    for one, other in combinations(views, 2):
        assert (one[..., 8, 8] != other[..., 8, 8]).any(2).float().mean() > 0.5
