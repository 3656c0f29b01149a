"""Builds on other executors, and on a real Dask cluster on the loopback interface."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import cards
import framestore as fs
import originals
from framestore.errors import BuildError
from framestore.ingest import tasks, workers
from framestore.ingest.options import BuildOptions

pytestmark = pytest.mark.slow


@contextmanager
def cluster(count):
    from distributed import LocalCluster  # Slow to import, where these tests are left out.

    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs=options,
        n_workers=count,
        threads_per_worker=1,
    ) as started:
        yield started.scheduler_address


def spawned():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("make", [spawned, ThreadPoolExecutor])
def test_any_executor_gives_a_local_builds_pixels(make, source, out, store):
    (source / "empty.mp4").touch()
    with make() as executor:
        built = cards.build(source, out, executor=executor)
        assert executor.submit(abs, -1).result() == 1  # It is still the caller's.
    assert cards.contents(built) == cards.contents(store)


def test_a_cluster_build_survives_a_worker_killed_midway(videos, tmp_path, out, store, monkeypatch):
    pid = tmp_path / "pid"
    action = f'mkdir "{pid}.once" && echo $PPID > "{pid}" && kill -9 $PPID'
    monkeypatch.setenv("FRAMESTORE_FFMPEG", cards.wrapped_ffmpeg(tmp_path, "a/1.mp4", action))
    with cluster(2) as address:
        done = cards.run("build", videos, out, "--size=native", "--scheduler", address)
    assert done.returncode == 0, done.stderr
    assert not cards.is_running(int(pid.read_text()))
    assert cards.contents(fs.FrameStore(out)) == cards.contents(store)
    cards.assert_tidy(out)


def test_a_cluster_builds_from_every_kind_of_source(videos, tmp_path, out):
    originals.for_the_docs(tmp_path, videos / "c/4.mp4")
    with cluster(1) as address:
        options = {"scheduler": address, "sidecars": "txt,action.npy"}
        cards.build(tmp_path / "frames", out, images=10, include="*img_*", **options)
        cards.build(tmp_path / "shards/00001.tar", out, **options)
        store = cards.build(tmp_path / "robot", out, **options)
        copy = cards.build(store, tmp_path / "copy", scheduler=address)
        demos = cards.build(tmp_path / "demos", tmp_path / "arm", cameras="top,wrist", **options)
    assert cards.numbers(demos["ep2"].cameras["wrist"][:]) == cards.numbers(store[2][:])
    assert [len(video) for video in copy] == [20, 8, 8] and copy[1].meta == copy[2].meta != {}
    assert cards.contents(copy) == cards.contents(store) and list(copy[2].arrays) == ["action"]


def test_a_worker_without_ffmpeg_is_reported_before_decoding(videos, out, monkeypatch):
    monkeypatch.setenv("FRAMESTORE_FFMPEG", "/no/such/ffmpeg")
    with cluster(1) as address:
        monkeypatch.delenv("FRAMESTORE_FFMPEG")
        with pytest.raises(fs.FrameStoreError, match=r"Worker tcp://.* cannot take part.*ffmpeg"):
            fs.build(videos, out, scheduler=address)
    assert not out.exists()


def test_a_scheduler_without_framestore_is_reported(videos, out):
    program = """if True:
        import sys
        sys.modules["framestore"] = None
        from distributed import LocalCluster
        with LocalCluster(
            host="127.0.0.1", protocol="tcp://", processes=True, dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}, n_workers=0,
        ) as cluster:
            print(cluster.scheduler_address, flush=True)
            sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as scheduler,
        pytest.raises(BuildError, match=r"scheduler .* needs the same framestore"),
    ):
        fs.build(videos, out, scheduler=scheduler.stdout.readline().strip())
    assert not out.exists()


def test_a_worker_that_cannot_see_the_paths_is_reported(tmp_path):
    unseen = tmp_path / "only on the client"
    for paths in (
        tasks.BuildPaths(unseen, tmp_path, None),
        tasks.BuildPaths(tmp_path, unseen, unseen / "x"),
    ):
        with (
            spawned() as executor,
            pytest.raises(BuildError, match=r"cannot see.*only on the client.*share the file"),
            workers.start_workers(BuildOptions(executor=executor), paths, []),
        ):
            pass


def test_an_unreachable_scheduler_is_reported(videos, out, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 1)
    with socket.socket() as ours:  # Bound, so that no one else has the port, but not listening.
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(fs.FrameStoreError, match="Cannot reach a Dask scheduler"):
            fs.build(videos, out, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert not out.exists()


def test_a_broken_executor_is_a_plain_error(videos, out):
    with spawned() as executor:
        os.kill(executor.submit(os.getpid).result(), signal.SIGKILL)
        with pytest.raises(fs.FrameStoreError, match="A worker failed: BrokenProcessPool"):
            fs.build(videos, out, executor=executor)
