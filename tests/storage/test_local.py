"""Memory maps, and the process's bounds on them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import cards
import framestore as fs
from benchmarks import synthetic
from framestore.storage import mapping
from framestore.training import memory
from framestore.training.epoch import BatchContext

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs /proc")


def maps(folder):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in lines if str(folder) in line and "/frames/" in line]


def test_many_shards_need_few_file_descriptors(out):
    synthetic.write(out, 100, 1)
    code = """if True:
        import resource, sys, framestore as fs
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        print(sum(int(frame[0, 0, 0]) for frame in [v[0] for v in fs.FrameStore(sys.argv[1])]))"""
    assert int(cards.python(code, out)) == sum(range(100))


def test_bytes_in_use_outlive_their_shards_place_among_the_mapped(out, monkeypatch):
    synthetic.write(out, 10, 1)
    monkeypatch.setattr(mapping, "MOST_MAPS", 4)
    store = fs.FrameStore(out)
    videos = fs.VideoDataset(store)
    fetched = [
        videos.fetch_batch(videos.plan_batch(np.array([n]), BatchContext(0))) for n in range(10)
    ]
    assert len(maps(out)) == 10
    frames = [videos.decode_batch(each, memory.COMMON)["frames"] for each in fetched]
    assert [each.max() for each in frames] == list(range(10))
    del fetched
    assert len(maps(out)) == 2  # The other two are their times.
    del store, videos
    assert not maps(out)


def test_shards_stay_mapped_until_much_of_them_has_been_read(out, monkeypatch):
    synthetic.write(out, 10, 50)
    monkeypatch.setattr(mapping, "MOST_TOUCHED", 2 * cards.frames_file(out, 0).stat().st_size)
    store = fs.FrameStore(out)
    assert [video[0].max() for video in store[::50]] == [n % 256 for n in range(0, 500, 50)]
    assert len(maps(out)) == 10
    assert [video[:].max() for video in store] == [n % 256 for n in range(500)]
    assert len(maps(out)) <= 3


def test_maps_are_private_since_some_mounts_refuse_shared_ones(copied):
    store = fs.FrameStore(copied)
    store[0][0]
    assert [line.split()[1] for line in maps(copied)] == ["r--p"]


def test_a_file_that_is_restored_behind_a_reader_is_mapped_again(copied, built, store):
    path = cards.frames_file(copied, 4)
    path.write_bytes(bytes(path.stat().st_size))
    os.utime(path, (0, 0))  # The clock may not tick before the file is restored.
    opened = fs.FrameStore(copied)
    with suppress(fs.StoreError):
        opened[4][0]
    os.replace(shutil.copy(cards.frames_file(built, 4), copied / "restored"), path)
    assert (opened[4][:] == store[4][:]).all()


@pytest.mark.parametrize("folder", ["plain", "s3:a", os.fsdecode(b"caf\xe9")])
def test_a_file_stays_mapped_until_it_is_cut(folder, copied, store, monkeypatch):
    moved = copied.rename(copied.with_name(folder))
    opened, path = fs.FrameStore(moved), cards.frames_file(moved, 4)
    opened[4][0]
    with monkeypatch.context() as patch:
        patch.setattr(mapping, "Mapping", None)
        assert (opened[4][:] == store[4][:]).all()
    before = path.stat()
    os.truncate(path, 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(fs.StoreError, match="a length of 1,"):
        opened[4][:]


def test_a_mapped_file_that_cannot_be_looked_at_is_named(copied):
    opened, path = fs.FrameStore(copied), cards.frames_file(copied, 4)
    opened[4][0]
    path.unlink()
    path.symlink_to(path.with_name("x" * 300))
    with pytest.raises(fs.StoreError, match=f"{opened[4].key}.*too long"):
        opened[4][0]
