"""Two real processes on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cards
import framestore as fs

pytestmark = [pytest.mark.one_codec, pytest.mark.slow]


def read_by_two(framework, out, tmp_path):
    """For each epoch, the batches of each rank."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    command = [sys.executable, Path(__file__).with_name("rank.py"), framework, out, tmp_path]
    processes = [
        subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}, cwd=tmp_path)
        for rank in "01"
    ]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    saved = [torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in "01"]
    return list(zip(*saved, strict=True))


@pytest.mark.parametrize(
    "framework", ["gloo", "gloo with workers", "accelerate", "lightning", "lightning with Loader"]
)
def test_two_ranks_have_continuous_rows_and_each_frame_once(framework, videos, tmp_path, out):
    whole = fs.Loader(fs.StripeDataset(cards.build(videos, out), 4, 4, shuffle=True))
    for ranks in read_by_two(framework, out, tmp_path):
        rows = [0, 1, 2, 3] if framework == "accelerate" else [0, 2, 1, 3]
        steps = [
            {name: torch.cat([one[name], other[name]])[rows] for name in one}
            for one, other in zip(*ranks, strict=True)
        ]
        cards.assert_same(steps, list(whole))
        assert len(set(cards.places(steps, real=True))) == 136


def test_lightning_deals_buckets_once_and_anew_each_epoch(videos, tmp_path, out):
    clips = fs.ClipDataset(cards.build(videos, out), 4, sampling="sliding", tail="shrink")
    orders = []
    for one, other in read_by_two("lightning with buckets", out, tmp_path):
        assert len(one) == len(other)
        orders.append([i for batch in one + other for i in batch["index"].tolist()])
        assert sorted(orders[-1]) == list(range(len(clips)))
    assert orders[0] != orders[1]


def test_accelerate_deals_every_sample_of_the_buckets(videos, tmp_path, out):
    clips = fs.ClipDataset(cards.build(videos, out), 4, sampling="sliding", tail="shrink")
    orders = set()
    for one, other in read_by_two("accelerate with buckets", out, tmp_path):
        assert len(one) == len(other)
        order = tuple(i for batch in one + other for i in batch["index"].tolist())
        assert sorted(order) == list(range(len(clips)))
        orders.add(order)
    assert len(orders) == 6


def test_the_recipe_for_hugging_faces_trainer_gives_each_epoch_its_clips(videos, tmp_path, out):
    clips = fs.ClipDataset(cards.build(videos, out), 2, clips_per_video=8, layout="TCHW", seed=0)
    for epoch, (one, other) in enumerate(read_by_two("trainer", out, tmp_path)):
        clips.set_epoch(epoch)
        samples = sorted(one + other, key=lambda sample: sample["index"])
        cards.assert_same(samples, [clips[i] for i in range(len(clips))])
