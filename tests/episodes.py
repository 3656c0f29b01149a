"""A store of robot episodes: three cameras whose pixels spell frame numbers, actions and text."""

import numpy as np

import cards
import framestore as fs

LENGTHS = [9, 5, 30]
SIZES = {"top": (64, 96), "side": (64, 96), "wrist": (32, 48)}
FIRST_CARDS = {"top": 0, "side": 10, "wrist": 20}


def card_of(camera, episode, frame):
    return (FIRST_CARDS[camera] + 7 * episode + frame) % 64


def arrays(episode):
    frame = np.arange(LENGTHS[episode])
    return {
        "action": np.stack([0 * frame + episode + 1, frame + 1], 1).astype(np.float32),
        "index": frame + 100 * episode,
        "phase": [f"reach {episode}" if n < 3 else "grasp" for n in frame],
    }


def frames(episode):
    return {
        name: [
            cards.card(card_of(name, episode, t), width, height) for t in range(LENGTHS[episode])
        ]
        for name, (height, width) in SIZES.items()
    }


def write(root, codec="raw"):
    with fs.Writer(root, codec=codec, crf=18 if codec == "h264" else None, shard_size=1) as writer:
        for n in range(len(LENGTHS)):
            writer.add(f"episode {n}", frames(n), fps=10, arrays=arrays(n))
    return fs.FrameStore(root)
