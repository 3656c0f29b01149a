import math
import re
import subprocess
import sys

import pytest

SMALL_ACT = """
    --dataset.repo_id=local/set --dataset.discover_packages_path=framestore.lerobot
    --policy.type=act --policy.device=cpu --policy.push_to_hub=false
    --policy.pretrained_backbone_weights=null --policy.dim_model=32 --policy.dim_feedforward=32
    --policy.n_encoder_layers=1 --policy.n_vae_encoder_layers=1 --trackio.enable=false
    --steps=3 --batch_size=2 --log_freq=1 --save_checkpoint=false --seed=0
"""


@pytest.mark.parametrize("store, workers", [("raw", 1), ("old", 0)])
def test_lerobot_train_takes_three_steps(store, workers, request, tmp_path):
    command = [sys.executable, "-m", "lerobot.scripts.lerobot_train", *SMALL_ACT.split()]
    command += [f"--dataset.root={request.getfixturevalue(store)}", f"--num_workers={workers}"]
    done = subprocess.run([*command, "--output_dir=run"], capture_output=True, cwd=tmp_path)
    log = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, log
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", log)]
    assert len(losses) == 3 and all(map(math.isfinite, losses)), log
