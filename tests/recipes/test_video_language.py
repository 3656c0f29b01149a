import json
import re
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchcodec.decoders
from qwen_vl_utils import fetch_video
from transformers import AutoModelForImageTextToText, AutoProcessor

import cards
import framestore as fs
import originals
from examples import finetune_video_language as example

pytestmark = pytest.mark.filterwarnings("default", "error::framestore.FrameStoreWarning")
TIMES = {"long": np.arange(61) / 2, "short": np.arange(25) / 10, "uneven": np.arange(20) ** 2 / 40}
TURNS = [("human", "<video>\nWhat is it?"), ("gpt", "A card."), ("human", "Sure?"), ("gpt", "Yes.")]


@pytest.fixture
def table(out, tmp_path):
    with fs.Writer(out) as writer:
        for key, times in TIMES.items():
            writer.add(f"{key}.mp4", originals.frames(len(times)), times=times)
    turns = [{"from": who, "value": said} for who, said in TURNS]
    rows = [{"id": n, "video": f"{key}.mp4", "conversations": turns} for n, key in enumerate(TIMES)]
    (tmp_path / "table.json").write_text(json.dumps(rows))
    return tmp_path / "table.json"


@pytest.mark.parametrize(("budget", "lengths"), [(64, [60, 4, 18]), (7, [6, 4, 6])])
def test_the_processor_keeps_every_frame_and_gets_its_time(budget, lengths, table, out, qwen):
    processor = AutoProcessor.from_pretrained(qwen)
    args = Namespace(table=table, fps=2, max_frames=budget)
    samples = list(example.conversations_of(fs.FrameStore(out), args))
    inputs = example.to_inputs(samples, processor)
    assert inputs["video_grid_thw"].tolist() == [[length // 2, 4, 6] for length in lengths]
    # From patches, in blocks of 2×2, back to frames.
    patches = inputs["pixel_values_videos"].view(-1, 2, 3, 2, 2, 3, 2, 16, 16)
    frames = patches.permute(0, 6, 1, 3, 7, 2, 4, 8, 5).reshape(-1, 64, 96, 3) * 127.5 + 127.5
    shown = [sample["frame"].tolist() for sample in samples]
    assert cards.numbers(frames) == [number for numbers in shown for number in numbers]
    for row, (times, numbers) in enumerate(zip(TIMES.values(), shown)):
        prompt, labels = processor.decode(inputs["input_ids"][row]), inputs["labels"][row]
        told = list(map(float, re.findall(r"<([\d.]+) seconds>", prompt)))
        np.testing.assert_allclose(told, times[numbers].reshape(-1, 2).mean(1), atol=0.051)
        assert processor.decode(labels[labels >= 0]) == "A card.<|im_end|>Yes.<|im_end|>"


def test_the_loss_is_the_models_own(table, out, qwen):
    args = Namespace(table=table, fps=2, max_frames=6)
    samples = list(example.conversations_of(fs.FrameStore(out), args))
    inputs = example.to_inputs(samples, AutoProcessor.from_pretrained(qwen))
    model = AutoModelForImageTextToText.from_pretrained(qwen)
    torch.testing.assert_close(example.loss_of(model, **inputs), model(**inputs).loss)


def test_it_learns_the_answers(run, table, out, qwen, tmp_path):
    options = "--epochs=20", "--batch-size=3", "--lr=1e-2", "--max-frames=4", "--workers=1"
    output = run("finetune_video_language.py", out, qwen, table, *options)
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 2 and AutoProcessor.from_pretrained(tmp_path / "video-language")


def test_a_stand_in_is_patched_into_libraries_that_import_it_late(qwen, tmp_path, out, monkeypatch):
    path = str(cards.video(tmp_path / "videos/a.mp4", 40))
    processor = AutoProcessor.from_pretrained(qwen).video_processor

    def read():
        ours = processor(videos=path, return_tensors="pt")["pixel_values_videos"]
        return ours * 127.5, fetch_video({"video": path})

    expected = read()
    cards.build(tmp_path / "videos", out)
    Path(path).write_bytes(bytes(Path(path).stat().st_size))  # Only the store has it.
    monkeypatch.setattr(torchcodec.decoders, "VideoDecoder", partial(fs.VideoDecoder, store=out))
    for found, wanted in zip(read(), expected):
        assert found.shape == wanted.shape and torch.mean(abs(found - wanted)) < 3
