"""A store of robot episodes: three cameras whose pixels spell frame numbers, actions and text."""

import numpy as np

import cards
import framestore as fs
from framestore.common.names import digest
from framestore.common.shapes import Size
from framestore.format import disk, index, layout
from framestore.format.contents import Column
from framestore.format.manifest import Manifest, Settings
from framestore.format.writer import ShardWriter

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


def write(root, codec="raw"):
    (root / layout.SHARDS).mkdir(parents=True)
    settings, rows = Settings("native", codec=codec, quality=90, crf=18), []
    columns = {"action": Column("float32", (2,)), "index": Column("int64"), "phase": Column("text")}
    sizes = {name: Size(*size) for name, size in SIZES.items()}
    for n, count in enumerate(LENGTHS):
        with ShardWriter(root / "new", sizes, settings.coder, 1, columns) as out:
            seen = {
                name: [cards.card(card_of(name, n, t), width, height) for t in range(count)]
                for name, (height, width) in SIZES.items()
            }
            frames = ((pixels, t / 10, t) for t, pixels in enumerate(seen.pop("top")))
            row = out.add(frames, {name: [a] for name, a in arrays(n).items()}, cameras=seen)
            row |= {"key": f"episode {n}", "fingerprint": "", "fps": 10.0, "duration": count / 10}
            rows += out.finish(layout.shard_path(root, digest(n)), [row], {"failures": []})
    disk.write(root / "index-1.parquet", data := index.encode(index.to_table(rows)))
    manifest = Manifest("fields", settings, 1, "index-1.parquet", digest(data), [])
    disk.write(root / layout.MANIFEST, manifest.encode())
    return fs.FrameStore(root)
