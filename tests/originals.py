"""The reference videos in the forms that a build takes beside video files."""

import io
import tarfile

import cv2
import numpy as np

import cards
from framestore.store.integrity import find_damage

REFERENCE = {"a/0": 41, "a/1": 22, "b/2": 45, "b/3": 20, "c/4": 8}


def image(path, pixels):
    """`pixels` are RGB."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels[..., ::-1])[1].tobytes())
    return path


def images(folder, numbers, name="{}.png", first=0):
    """Image n shows card `first` + n."""
    for n in numbers:
        image(folder / name.format(n), cards.card((first + n) % 64))
    return folder


def frames(count, first=0, size=(96, 64)):
    return np.stack([cards.card((first + n) % 64, *size) for n in range(count)])


def tar(path, members, mode="w", **options):
    """`members` has bytes, a file, or a TarInfo for each name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members.items():
            if isinstance(content, tarfile.TarInfo):
                archive.addfile(content)
                continue
            data = content if isinstance(content, bytes) else content.read_bytes()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def for_the_docs(folder, clip):
    """What docs/guides/sources.md speaks of. `clip` has 8 frames."""
    for name in ("img_{:05}.jpg", "flow_x_{:05}.jpg"):
        images(folder / "frames/jump/v_001", range(1, 21), name)
    (folder / "frames.txt").write_text("jump/v_001 20 3\n")
    sample = {"a.mp4": clip.read_bytes(), "a.txt": b"pick up the cup", "a.json": b'{"success": 1}'}
    tar(folder / "shards/00001.tar", sample)
    (folder / "robot").mkdir()
    for name, data in sample.items():
        (folder / "robot" / name).write_bytes(data)
    np.save(folder / "robot/a.action.npy", np.zeros((8, 7)))
    for episode in ("ep1", "ep2"):
        (folder / "demos" / episode).mkdir(parents=True)
        np.save(folder / "demos" / episode / "action.npy", np.zeros((8, 7)))
        for camera in ("top", "wrist"):
            (folder / "demos" / episode / f"{camera}.mp4").write_bytes(clip.read_bytes())


def named(store):
    """Each video's key, class and split."""
    names = dict(enumerate(store.classes))
    return [(video.key, names.get(video.label), video.split) for video in store]


def intact(folder):
    return not find_damage(cards.fs.FrameStore(folder).selection.snapshot, quiet=True)
