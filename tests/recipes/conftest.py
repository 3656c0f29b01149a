"""These tests need torchvision beside Transformers, so only `make test-lerobot` runs them.

Each model is a tiny, untrained one of the real class, in a folder that stands for its name.
"""

import os
import subprocess
import sys

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import cards
import framestore as fs

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
SPECIAL = [
    "endoftext",
    "im_start",
    "im_end",
    "vision_start",
    "vision_end",
    "image_pad",
    "video_pad",
]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role + '\\n' }}"
    "{% for part in message.content %}"
    "{{ '<|vision_start|><|video_pad|><|vision_end|>' if part.type == 'video' else part.text }}"
    "{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}"
)


@pytest.fixture(scope="session")
def balls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("balls") / "store"
    fs.build(cards.ROOT / "data_samples", folder, size=32, quiet=True)
    return folder


@pytest.fixture
def run(tmp_path):
    def output(script, *arguments, launcher=()):
        command = [sys.executable, *launcher, cards.ROOT / "examples" / script, *arguments]
        env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output


@pytest.fixture(scope="session")
def videomae(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.VideoMAEConfig(
        image_size=32,
        patch_size=8,
        num_frames=4,
        hidden_dropout_prob=0.1,
        use_mean_pooling=False,
        **SMALL,
    )
    transformers.VideoMAEModel(config).save_pretrained(folder := tmp_path_factory.mktemp("mae"))
    return folder


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """Its tokens are bytes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    of_bytes = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    of_bytes.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    of_bytes.decoder = decoders.ByteLevel()
    of_bytes.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    ids = {name: of_bytes.token_to_id(f"<|{name}|>") for name in SPECIAL}
    folder = tmp_path_factory.mktemp("qwen")
    transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(patch_size=16),
        transformers.PreTrainedTokenizerFast(tokenizer_object=of_bytes, pad_token="<|endoftext|>"),
        transformers.Qwen3VLVideoProcessor(size={"shortest_edge": 1024, "longest_edge": 1 << 24}),
        TEMPLATE,
    ).save_pretrained(folder)
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [4, 2, 2]}
    text = {"vocab_size": 272, "num_key_value_heads": 1, "head_dim": 16, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = transformers.Qwen3VLConfig(
        text_config=SMALL | text,
        vision_config=vision | {"out_hidden_size": 32, "deepstack_visual_indexes": [0]},
        image_token_id=ids["image_pad"],
        video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"],
        vision_end_token_id=ids["vision_end"],
    )
    torch.manual_seed(0)
    transformers.Qwen3VLForConditionalGeneration(config).save_pretrained(folder)
    return folder
