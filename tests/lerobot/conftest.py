"""These tests need lerobot, so only `make test-lerobot` runs them."""

import warnings

import numpy as np
import pytest

import cards
import framestore as fs
import lerobot_sets

with warnings.catch_warnings(action="ignore"):
    from lerobot.datasets import LeRobotDataset

    import framestore.lerobot

LENGTHS = [12, 5, 9, 7]
PICTURE = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    "observation.images.top": {"dtype": "video", **PICTURE},
    "observation.images.wrist": {"dtype": "video", **PICTURE, "shape": (96, 64, 3)},
    "observation.images.png": {"dtype": "image", **PICTURE},
    "observation.state": {"dtype": "float32", "shape": (2,), "names": None},
    "action": {"dtype": "float32", "shape": (2,), "names": ["episode", "frame"]},
    "pose": {"dtype": "float64", "shape": (2, 3), "names": None},
    "grip force": {"dtype": "int16", "shape": (3,), "names": None},
    "next.done": {"dtype": "bool", "shape": (1,), "names": None},
    "subtask_text": {"dtype": "string", "shape": (1,), "names": None},
}


def picture(number, height, width):
    """A card's bits on a smooth ground: two decoders may differ much at sharp edges of colour."""
    card = cards.card(number % 64, width, height)
    y, x = np.indices((height, width))
    ground = np.stack([60 + x, 60 + y, 150 - x // 2], -1).astype(np.uint8)
    is_band = card[..., :1] == card[..., 1:2]
    return np.where(is_band, ground // 2 + card // 2, ground)


def record(root, features):
    """A set from lerobot's own writer."""
    with warnings.catch_warnings(action="ignore"):
        recorder = LeRobotDataset.create("local/set", fps=10, features=features, root=root)
        for episode, length in enumerate(LENGTHS):
            for frame in range(length):
                row = {
                    key: picture(13 * episode + frame + len(key), *feature["shape"][:2])
                    for key, feature in FEATURES.items()
                    if "images" in key
                }
                row["action"] = row["observation.state"] = np.float32([episode, frame])
                row["pose"] = np.arange(6).reshape(2, 3) / (frame + 3)
                row["grip force"] = np.int16([frame, -frame, 7])
                row["next.done"] = np.array([frame == length - 1])
                row["subtask_text"] = f"step {frame // 2}"
                row = {key: row[key] for key in features}
                recorder.add_frame(row | {"task": "pick" if frame < 3 else f"place {episode}"})
            recorder.save_episode(parallel_encoding=False)
        recorder.finalize()
    return root


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    return record(tmp_path_factory.mktemp("lerobot") / "set", FEATURES)


@pytest.fixture(scope="session")
def editable(tmp_path_factory):
    """With no column of two axes, on which lerobot's editing tools fail."""
    features = {key: feature for key, feature in FEATURES.items() if key != "pose"}
    return record(tmp_path_factory.mktemp("editable") / "set", features)


@pytest.fixture(scope="session")
def raw(original):
    fs.build(original, store := original.with_name("raw.store"), quiet=True, strict=True)
    return store


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """A store of a set of version 2.1 that has only the episodes 1, 3 and 4."""
    root = tmp_path_factory.mktemp("old")
    lerobot_sets.write(root / "set", "2.1", {1: 9, 3: 6, 4: 8})
    fs.build(root / "set", root / "store", codec="jpeg", quiet=True, strict=True)
    return root / "store"
