"""The cache of a remote store."""

import errno
import fcntl
import multiprocessing
import os
import shutil
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

import cards
import framestore as fs
from framestore.storage import cache as caches
from framestore.storage import urls

raw = pytest.mark.parametrize("codec", ["raw"], indirect=True)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def held(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def requests_to_read_all(web, path, folder, **options):
    far = web.open(path, cache=folder, **options)
    web.log.clear()
    for there, here in zip(far, fs.FrameStore(path), strict=True):
        assert (there[:] == here[:]).all() and (there.times == here.times).all()
    return len(web.log)


def run_readers(count, url, path, folder, limit, writes):
    """The exit codes of processes that read all at once, each killed after so many writes."""
    context = multiprocessing.get_context("fork")
    ready, left, write = context.Barrier(count), iter(range(writes)), os.pwrite

    def dying_write(fd, data, place):
        if next(left, None) is None:
            write(fd, data[: len(data) // 2], place)
            os.kill(os.getpid(), signal.SIGKILL)
        return write(fd, data, place)

    def read():
        os.pwrite = dying_write
        far, near = fs.FrameStore(url, cache=folder, cache_size=limit), fs.FrameStore(path)
        ready.wait(60)
        assert all((a[n] == b[n]).all() for a, b in zip(far, near) for n in range(len(a)))
        assert all((a.times == b.times).all() for a, b in zip(far, near))

    readers = [context.Process(target=read) for _ in range(count)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    return [reader.exitcode for reader in readers]


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_what_was_read_is_not_asked_for_again_however_it_is_cut(web, built, store, folder):
    assert requests_to_read_all(web, built, folder)
    far = web.open(built, cache=folder)
    web.log.clear()
    there, here = (fs.ClipDataset(s, 5, stride=3, clips_per_video=3, seed=0) for s in (far, store))
    cards.assert_same(list(fs.Loader(there, 4)), list(fs.Loader(here, 4)))
    assert not web.log


@raw
def test_only_what_is_lacking_is_fetched_and_kept(web, built, store, folder):
    far = web.open(built, cache=folder)
    for frames in slice(10, 20), slice(15, 30), slice(0, 12), slice(None):
        assert (far[0][frames] == store[0][frames]).all()
    assert held(folder) < store[0][:].nbytes + 3 * caches.BLOCK
    assert sum(request.length for request in web.served()[:3]) < store[0][:32].nbytes


@raw
def test_a_full_cache_keeps_what_it_has_and_reading_goes_on(web, built, folder):
    first = requests_to_read_all(web, built, folder, cache_size="1MiB")
    kept = cards.files(folder)
    assert 0 < requests_to_read_all(web, built, folder, cache_size=1 << 20) < first
    assert 1 << 19 < held(folder) <= 1 << 20 and cards.files(folder) == kept


@raw
def test_by_default_it_leaves_a_tenth_of_the_disk(web, built, folder, monkeypatch):
    def usage(path):
        return SimpleNamespace(total=10_000_000, free=2_000_000 - held(folder))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    requests_to_read_all(web, built, folder)
    assert 500_000 < held(folder) <= 1_000_000


@raw
@pytest.mark.parametrize("silently", [False, True])
def test_a_full_disk_is_no_error(silently, web, built, folder, monkeypatch):
    write = os.pwrite

    def failing(fd, data, place):
        written = write(fd, data[: len(data) // 2], place)
        if not silently:
            raise OSError(errno.ENOSPC, "No space left on device")
        return written

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", failing)
        requests_to_read_all(web, built, folder)
    assert requests_to_read_all(web, built, folder)
    assert not requests_to_read_all(web, built, folder)


@raw
@pytest.mark.parametrize("writes", [4, 5, 6])  # In frames, in their entries, and in the ledger.
def test_it_survives_a_kill_in_the_middle_of_a_write(writes, web, built, folder):
    assert run_readers(1, web.url_of(built), built, folder, "1GiB", writes) == [-9]
    assert requests_to_read_all(web, built, folder)
    assert not requests_to_read_all(web, built, folder)


@raw
@pytest.mark.parametrize("most", [1 << 20, 1 << 30])
def test_processes_share_it_and_its_limit(most, web, built, store, folder):
    assert run_readers(3, web.url_of(built), built, folder, most, 10**9) == [0] * 3
    assert held(folder) <= min(most, 1.01 * sum(video[:].nbytes for video in store))
    assert bool(requests_to_read_all(web, built, folder, cache_size=most)) == (most == 1 << 20)


@raw
@pytest.mark.parametrize("damage", ["flipped", "zeros", "noise", "cut", "swapped", "deleted"])
def test_a_damaged_cache_is_never_served_and_heals(damage, web, built, folder):
    requests_to_read_all(web, built, folder)
    files = sorted(folder.glob("*.blocks"))
    contents = [path.read_bytes() for path in files]
    for path, data, other in zip(files, contents, contents[1:] + contents[:1]):
        path.write_bytes(
            {
                "flipped": data[:-1] + bytes([data[-1] ^ 1]),
                "zeros": data[: len(data) // 2].ljust(len(data), b"\0"),
                "noise": np.random.default_rng(0).bytes(len(data)),
                "swapped": other,
            }.get(damage, data[: len(data) // 2])
        )
    if damage == "deleted":
        shutil.rmtree(folder)
    assert requests_to_read_all(web, built, folder)
    assert not requests_to_read_all(web, built, folder)


def test_a_stopped_writer_holds_up_one_read_and_the_cache_fills_once_it_goes_on(
    web, tiny, folder, monkeypatch
):
    monkeypatch.setattr(caches, "LOCK_TIMEOUT", 0.05)
    far, near = web.open(tiny, cache=folder), fs.FrameStore(tiny)
    with open(folder / "bytes-used", "w") as ledger, monkeypatch.context() as patch:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        assert (far[0][0] == near[0][0]).all()
        patch.setattr(caches, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pytest.fail))
        assert (far[1][:] == near[1][:]).all() and not held(folder)
    far[1][:]
    web.log.clear()
    assert (far[1][:] == near[1][:]).all() and not web.log


@pytest.mark.parametrize("chain", ["simplecache::", "filecache::", "blockcache::", "CACHED://::"])
def test_a_cache_of_fsspec_is_left_out_with_a_warning(chain, web, tiny, folder):
    options = {"cache_storage": str(folder), "http": {"headers": {"X-Lab": "7"}}}
    with pytest.warns(fs.FrameStoreWarning, match="pass cache=FOLDER") as caught:
        far = fs.FrameStore(chain + web.url_of(tiny), storage_options=options)
    assert cards.contents(far) == cards.contents(fs.FrameStore(tiny)) and not folder.exists()
    assert {request.headers["X-Lab"] for request in web.seen} == {"7"}
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        ("s3://a/cached::b", {"anon": 1}, ("s3://a/cached::b", {"anon": 1})),
        ("simplecache::s3://a", {"simplecache": {"x": 1}, "s3": {}}, ("s3://a", {"s3": {}})),
        ("filecache::s3://a", {"target_options": {"anon": 1}}, ("s3://a", {"anon": 1})),
        ("filecache://a/b", {"target_protocol": "s3"}, ("s3://a/b", {})),
        ("zip://a::blockcache::s3://b", {"blockcache": {}}, ("zip://a::s3://b", {})),
    ],
)
def test_the_url_beneath_a_cache_of_fsspec_keeps_its_own_options(url, options, expected):
    assert urls.without_caches(url, options) == expected


def test_another_store_at_the_same_url_gets_its_own_bytes(web, tmp_path, out, folder):
    for first in 0, 9:
        shutil.rmtree(out, ignore_errors=True)
        cards.video(tmp_path / "videos/a.mp4", 4, first=first)
        cards.build(tmp_path / "videos", out)
        assert cards.numbers(web.open(out, cache=folder)[0][0]) == first


@raw
def test_a_copy_at_another_url_gets_its_own_bytes(web, built, copied, folder):
    requests_to_read_all(web, built, folder)
    cards.flip(cards.frames_file(copied, 0), 0)
    assert requests_to_read_all(web, copied, folder)


@raw
def test_an_append_leaves_the_cache_good(web, copied, tmp_path, folder):
    requests_to_read_all(web, copied, folder)
    cards.video(tmp_path / "more/a/new.mp4", 3)
    cards.build(tmp_path / "more", copied)
    assert requests_to_read_all(web, copied, folder) == 2  # The new shard's times and frames.
