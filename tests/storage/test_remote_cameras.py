"""Cameras and text from a URL."""

from pathlib import Path

import cards
import episodes
import framestore as fs
from framestore.store.integrity import find_damage


def test_cameras_come_through_a_url_a_cache_and_a_copy(robot, web, tmp_path, out):
    folder = Path(robot.selection.snapshot.storage.describe())

    def batches(store):
        steps = fs.StepDataset(store, ["wrist", "top", "action"], offsets={"wrist": [-1, 0]})
        return list(fs.Loader(steps, batch_size=16, shuffle=False))

    for _ in range(2):
        web.log.clear()
        cards.assert_same(batches(web.open(folder, cache=tmp_path / "cache")), batches(robot))
    assert not web.served("/cameras/")
    assert not find_damage(web.open(folder).selection.snapshot, quiet=True)
    assert web.served("/cameras/side/c")

    fs.build(web.url_of(folder), out, quiet=True)
    copy = fs.FrameStore(out)
    assert copy.table["checksum"] == robot.table["checksum"]
    assert copy[1].arrays["phase"].tolist() == episodes.arrays(1)["phase"]
