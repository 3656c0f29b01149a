"""Random commands, some of which are killed or meet a full disk, against a model of the store."""

import errno
import itertools
import os
import random
import warnings
from copy import deepcopy

import pytest

import cards
import framestore as fs
import originals
from framestore.format import disk

KEYS = list("abcdef")


class Model:
    """`source` has each key's card and caption. `store` has its card, caption, the caption that
    its sidecar last gave, and whether it is removed; in the order of the ids."""

    def __init__(self, folder):
        self.folder, self.path, self.source, self.store = folder, folder / "0.store", {}, {}

    def save(self, key, card, caption):
        if card != self.source.get(key, (None,))[0]:
            originals.image(self.folder / "in" / key / "0.png", cards.card(card, 24, 16))
        (self.folder / "in" / f"{key}.txt").write_text(caption)
        self.source[key] = card, caption

    def build(self, replace):
        """The command, and the store after it, or None if it must be refused."""
        after = deepcopy(self.store)
        for key, (card, caption) in sorted(self.source.items()):
            new = {"card": card, "txt": caption, "given": caption, "removed": False}
            video = after.setdefault(key, new)
            if video["removed"] and video["card"] == card:
                continue
            if video["given"] != caption and video["txt"] == caption:
                video["given"] = caption
            if not replace and (video["card"] != card or video["given"] not in (caption, None)):
                return self._build(replace), None
            if video["given"] != caption:
                video |= {"txt": caption, "given": caption}
            video["card"] = card
        return self._build(replace), after

    def _build(self, replace):
        options = {"size": "native", "images": 10, "sidecars": "txt", "workers": 1, "quiet": True}
        return lambda: fs.build(self.folder / "in", self.path, replace=replace, **options)

    def update(self, key, caption):
        after = deepcopy(self.store)
        after[key]["txt"] = caption
        return lambda: fs.update(self.path, [{"key": key, "txt": caption}]), after

    def remove(self, key):
        after = deepcopy(self.store)
        after[key]["removed"] = True
        is_last = all(video["removed"] for video in after.values())
        return lambda: fs.remove(self.path, key), None if is_last else after

    def copy(self, name):
        fs.build(self.path, self.folder / name, quiet=True)
        self.path = self.folder / name
        for video in self.store.values():
            if video["removed"]:
                video |= {"txt": None, "given": None}

    def holds(self, store):
        if not (self.path / "manifest.json").exists():
            return not store
        found = [
            (v.id, v.key, cards.numbers(v[0]), v.meta["txt"]) for v in fs.FrameStore(self.path)
        ]
        videos = enumerate(store.items())
        return found == [(n, k, v["card"], v["txt"]) for n, (k, v) in videos if not v["removed"]]


def cut_short(command, step, is_killed):
    """Run it in a child that dies, or finds the disk full, at this write, sync or rename."""

    def failing(real):
        def call(*arguments):
            if next(countdown) == 0:
                if is_killed:
                    os._exit(9)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        return call

    def run():
        for name in ("append", "sync", "rename"):
            setattr(disk, name, failing(getattr(disk, name)))
        command()

    countdown = itertools.count(step, -1)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert cards.forked(run) in (0, 2, 9)


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_commands_and_kills_loses_anything(seed, tmp_path):
    rng, model = random.Random(seed), Model(tmp_path)
    model.save("a", 0, "first")
    for turn in range(40):
        live = [key for key, video in model.store.items() if not video["removed"]]
        kind = rng.choice(["build"] * 4 + ["update", "remove", "copy"]) if live else "build"
        if kind == "copy":
            model.copy(f"{turn}.store")
            assert model.holds(model.store)
            continue
        if kind == "build":
            model.save(rng.choice(KEYS), rng.choice([0, 0, 0, 1]), rng.choice("xxxy"))
            command, after = model.build(replace=rng.random() < 0.5)
        elif kind == "update":
            command, after = model.update(rng.choice(live), rng.choice(["y", "mine"]))
        else:
            command, after = model.remove(rng.choice(live))

        if after is None:
            before = cards.files(model.path)
            with pytest.raises(fs.FrameStoreError, match=r"--replace|every video"):
                command()
            assert cards.files(model.path) == before
            continue
        if rng.random() < 0.5:
            cut_short(command, rng.randrange(30 if kind == "build" else 8), rng.random() < 0.7)
            assert model.holds(model.store) or model.holds(after)
        command()
        model.store = after
        assert model.holds(after) and originals.intact(model.path)
