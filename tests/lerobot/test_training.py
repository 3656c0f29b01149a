import math
import re
import subprocess
import sys

import pytest

import framestore as fs
import lerobot_sets

SMALL_ACT = """
    --dataset.repo_id=local/set
    --policy.type=act --policy.device=cpu --policy.push_to_hub=false
    --policy.pretrained_backbone_weights=null --policy.dim_model=32 --policy.dim_feedforward=32
    --policy.n_encoder_layers=1 --policy.n_vae_encoder_layers=1 --trackio.enable=false
    --steps=3 --batch_size=2 --log_freq=1 --seed=0 --output_dir=run
"""
RESUME = "--resume=true --config_path=run/checkpoints/last/pretrained_model/train_config.json"


def train(folder, steps, *options):
    command = [sys.executable, "-m", "lerobot.scripts.lerobot_train", *options]
    command += ["--dataset.discover_packages_path=framestore.lerobot"]
    done = subprocess.run(command, capture_output=True, cwd=folder)
    log = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, log
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", log)]
    assert len(losses) == steps and all(map(math.isfinite, losses)), log


@pytest.mark.parametrize("store, workers", [("raw", 1), ("old", 0)])
def test_lerobot_train_takes_three_steps_and_resumes(store, workers, request, tmp_path):
    root = request.getfixturevalue(store)
    train(tmp_path, 3, *SMALL_ACT.split(), f"--dataset.root={root}", f"--num_workers={workers}")
    train(tmp_path, 1, *RESUME.split(), "--steps=4", "--save_checkpoint=false")


def test_max_eval_samples_limits_the_evaluation(tmp_path):
    root = lerobot_sets.write(tmp_path / "set", lengths=dict.fromkeys(range(4), 6))
    fs.build(root, store := tmp_path / "store", quiet=True)
    script = (
        "import torch, framestore.lerobot, lerobot.scripts.lerobot_train as train\n"
        "def made(*arguments, real=train.make_dataloaders):\n"
        "    raise SystemExit(f'evaluates {len(real(*arguments)[1].dataset)}')\n"
        "train.make_dataloaders = made\n"
        "train.main()"
    )
    options = [f"--dataset.root={store}", "--dataset.eval_split=0.5", "--eval_steps=1"]
    command = [sys.executable, "-c", script, *SMALL_ACT.split(), *options, "--max_eval_samples=4"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stderr.strip().endswith("evaluates 4"), done.stderr
