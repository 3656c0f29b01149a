import re
import socket

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import framestore as fs
from examples.finetune_classifier import train_and_test

SHORT = "--epochs=3", "--test-clips=2", "--save-every=7", "--workers=1"


def two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    return "-m", "torch.distributed.run", "--nproc-per-node=2", *place


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_that_resumes_in_mid_epoch_ends_with_the_same_weights(
    ranks, run, balls, videomae, tmp_path
):
    """An epoch has four steps, so the only checkpoint is within the second of three."""
    outputs, weights = [], []
    for _ in range(2):
        options = *SHORT, f"--batch-size={12 // ranks}"
        launcher = two_ranks() if ranks == 2 else ()
        outputs.append(run("finetune_classifier.py", balls, videomae, *options, launcher=launcher))
        weights.append(load_file(tmp_path / "classifier/model.safetensors"))
    assert "resuming" not in outputs[0] and "resuming after step 7" in outputs[1]
    assert outputs[0].splitlines()[-1] == outputs[1].splitlines()[-1]
    at_step_7 = torch.load(tmp_path / "classifier/checkpoint.pt")["model"]["classifier.weight"]
    assert not weights[1]["classifier.weight"].equal(at_step_7)
    torch.testing.assert_close(weights[1], weights[0], rtol=0, atol=0 if ranks == 1 else 1e-7)


def test_it_learns(run, videomae, tmp_path):
    with fs.Writer(tmp_path / "store") as writer:
        for n in range(60):
            frames = np.random.default_rng(n).integers(0, 100, (4, 32, 32, 3), np.uint8)
            frames[..., n % 3] += 120
            writer.add(str(n), frames, fps=7.5, label=["red", "green", "blue"][n % 3])
    options = "--epochs=20", "--lr=3e-3", "--workers=0", "--batch-size=16"
    output = run("finetune_classifier.py", "store", videomae, *options)
    assert float(re.search(r"accuracy on 12 videos: ([\d.]+)%", output)[1]) > 90
    assert "fc_norm.weight" in load_file(tmp_path / "classifier/model.safetensors")


def test_a_stores_own_splits_are_used_or_asked_for(out):
    with fs.Writer(out) as writer:
        for n, split in enumerate(["train", "train", "val", "test"]):
            label = None if n in (1, 3) else "a"
            writer.add(str(n), np.zeros((1, 2, 2, 3), np.uint8), fps=1, label=label, split=split)
    store = fs.FrameStore(out)
    assert [[video.key for video in part] for part in train_and_test(store, "val")] == [
        ["0"],
        ["2"],
    ]
    for split, words in (None, "--test-split"), ("test", "no labels"):
        with pytest.raises(SystemExit, match=words):
            train_and_test(store, split)
