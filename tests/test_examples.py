import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

import cards

pytestmark = pytest.mark.slow
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}  # Other tests have the other cores.
NO_MXNET = pytest.mark.skipif(not find_spec("mxnet"), reason="make test-oldest has MXNet")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")  # They share a toy.store.

    def output(name, *arguments):
        command = [sys.executable, cards.ROOT / "examples" / name, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=ONE_THREAD)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output


@pytest.mark.parametrize(
    "name",
    [
        "stripes_rnn",
        "clip_classifier",
        "clip_captions",
        "bucketed_rnn",
        "simulator_actions",
        "action_chunks",
        "sound_classifier",
        pytest.param("mxnet_module", marks=NO_MXNET),
    ],
)
def test_each_example_learns(name, run):
    accuracy, *others = map(int, re.findall(r"(\d+)%", run(f"{name}.py")))
    assert accuracy >= 80 and max(others) < 50


def test_the_demo_reads_each_frame(run, built):
    assert "136 of the store's 136 frames" in run("demo.py", built)
