import copy
import gc
import multiprocessing
import os
import random
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    StackDataset,
    Subset,
    WeightedRandomSampler,
    get_worker_info,
)

import cards
import framestore as fs
from benchmarks.server import Server

pytestmark = pytest.mark.one_codec
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(autouse=True)
def start_method():
    """Tests' local functions reach only a forked worker."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def clips(store, **options):
    """A batch of two is large enough to be shared."""
    return fs.ClipDataset(store, 8, clips_per_video=4, **options)


def workers():
    return {p.pid for p in multiprocessing.active_children() if p.name == "framestore-worker"}


def shared_buffers():
    maps = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in maps if "framestore-batch" in line}


def with_pid(sample):
    return sample | {"pid": os.getpid()}


def inverted(sample):
    return sample | {"frames": 255 - sample["frames"]}


class Wrapper:
    def __init__(self, dataset):
        self.dataset, self.epoch = dataset, None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index] | {"epochs": torch.tensor([self.epoch, self.dataset.epoch])}


def bucketed(store, **options):
    dataset = fs.VideoDataset(store, max_len=21, layout="CTHW")
    return fs.Loader(dataset, batch_sampler=fs.BucketSampler(dataset, max_frames=45), **options)


LOADERS = {
    "random clips": lambda s, **o: fs.Loader(
        clips(s, crop=fs.RandomResizedCrop(64, flip=True)), 3, shuffle=True, **o
    ),
    "stripes": lambda s, **o: fs.Loader(fs.StripeDataset(s, 3, 8, shuffle=True), **o),
    "buckets": bucketed,
    "steps": lambda s, **o: fs.Loader(
        fs.StepDataset(s, offsets={"frames": [-1, 0]}, stride=4), 8, shuffle=True, **o
    ),
    "views": lambda s, **o: fs.Loader(clips(s, views={"local": [fs.RandomCrop(48)] * 2}), 4, **o),
    "a transform": lambda s, **o: fs.Loader(clips(s, transform=inverted, layout="TCHW"), 4, **o),
    "lists": lambda s, **o: fs.Loader(clips(s, seed=0), 4, collate_fn=list, **o),
    "a wrapper": lambda s, **o: fs.Loader(Wrapper(clips(s, seed=0)), 4, prefetch=0, **o),
    "a stack": lambda s, **o: fs.Loader(StackDataset(a=clips(s), b=clips(s, seed=0)), 4, **o),
    "a mix": lambda s, **o: fs.Loader(
        ConcatDataset([Subset(clips(s), [7, 1, 9]), fs.VideoDataset(s, stride=4)]),
        3,
        sampler=WeightedRandomSampler([1] * 8, 12),
        **o,
    ),
    "one batch": lambda s, **o: fs.Loader(clips(s), 20, threads=2, **o),
    "floats": lambda s, **o: fs.Loader(clips(s), 4, mean=[0.1, 0.2, 0.3], **o),
}


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0, check_stride=True)


def two_epochs(loader):
    torch.manual_seed(0)
    steps = [(batch, loader.state_dict()) for _ in range(2) for batch in loader]
    return [batch for batch, _ in steps], [state for _, state in steps]


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_give_the_batches_and_states_of_threads(persistent, make, store):
    batches, states = two_epochs(make(store, num_workers=2, persistent_workers=persistent))
    expected, expected_states = two_epochs(make(store))
    assert_same(batches, expected)
    assert states == expected_states


@pytest.mark.all_codecs
def test_workers_resume_the_state_of_threads(store):
    loader, resumed = LOADERS["stripes"](store), LOADERS["stripes"](store, num_workers=2)
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(batches))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_do_not_fork_give_the_same(method, store):
    multiprocessing.set_start_method(method, force=True)

    def make(**options):
        # A new process cannot import this module, so the transform is a builtin.
        dataset = clips(store, seed=0, crop=fs.RandomCrop(64), transform=dict)
        return fs.Loader(Subset(dataset, range(12)), 4, shuffle=True, mean=[0, 0.2, 1], **options)

    assert_same(two_epochs(make(num_workers=1))[0], two_epochs(make())[0])


@pytest.mark.slow
def test_a_spawned_worker_that_dies_as_it_starts_is_an_error(built, tmp_path):
    (script := tmp_path / "train.py").write_text("""if True:
        assert __name__ == "__main__"
        import multiprocessing, sys, framestore as fs
        multiprocessing.set_start_method("spawn")
        clips = fs.ClipDataset(fs.FrameStore(sys.argv[1]), 8)
        clips.more_than_a_pipe_holds = bytes(1 << 22)
        list(fs.Loader(clips, num_workers=1))""")
    command = [sys.executable, script, built]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "exited with status 1" in done.stderr


@pytest.mark.slow
def test_workers_fetch_ahead_from_a_url(built, store):
    server = Server(built.parent)
    try:
        remote = fs.FrameStore(f"{server.url}/{built.name}")
        expected = list(fs.Loader(clips(store, seed=0)))
        batches = iter(fs.Loader(clips(remote, seed=0), num_workers=2, prefetch=0))
        first = list(islice(batches, 4))
        # With prefetch=0, six are decoded by now. A clip of raw frames is one request.
        cards.wait_for(lambda: sum("/frames/c" in served.name for served in server.log) >= 20)
        assert_same(first + list(batches), expected)
    finally:
        server.shutdown()
        server.server_close()


def test_workers_start_anew_for_each_pass_and_see_what_has_changed(store):
    dataset, before = clips(store, seed=0, sampling="uniform"), workers()
    wrapper = Wrapper(dataset)
    loader = fs.Loader(Subset(wrapper, range(4)), 4, num_workers=1)
    wrapper.set_epoch(5)
    [plain] = islice(loader, 1)
    assert workers() == before
    dataset.transform = inverted
    wrapper.set_epoch(9)
    [changed] = loader
    assert changed["frames"].equal(255 - plain["frames"])
    assert [batch["epochs"][0].tolist() for batch in (plain, changed)] == [[5, 0], [9, 1]]


@pytest.mark.parametrize("persistent", [False, True])
def test_worker_init_fn_runs_once_in_each_worker_in_the_thread_of_the_transform(persistent, store):
    def init(number):
        info = get_worker_info()
        assert (info.id, info.num_workers, info.seed) == (number, 2, torch.initial_seed())
        assert info.dataset.transform is None
        database = sqlite3.connect(":memory:")  # It refuses any other thread.
        query = f"select {number}"
        info.dataset.transform = lambda _: {"worker": database.execute(query).fetchone()[0]}

    options = {"persistent_workers": persistent, "worker_init_fn": init}
    loader = fs.Loader(clips(store), 5, num_workers=2, **options)
    for _ in range(2):
        assert [batch["worker"][0].item() for batch in loader] == [0, 1, 0, 1]
    with pytest.raises(ZeroDivisionError):
        list(fs.Loader(clips(store), num_workers=1, worker_init_fn=lambda _: 1 / 0))


def test_a_batch_that_a_forked_child_holds_is_not_written_to(store):
    dataset = fs.ClipDataset(store, 8, clips_per_video=16, seed=0)
    expected, go = dataset[[0, 1]]["frames"].numpy(), multiprocessing.Event()

    def look(frames):
        go.wait(60)
        assert (frames.numpy() == expected).all()

    batches = iter(fs.Loader(dataset, 2, num_workers=1))
    child = multiprocessing.Process(target=look, args=[next(batches)["frames"]])
    child.start()  # This lets go of the arguments.
    later = {batch["frames"].data_ptr() for batch in batches}
    go.set()
    child.join(60)
    assert child.exitcode == 0 and len(later) <= 6  # The other buffers are still used again.


def test_a_batch_may_have_more_large_tensors_than_there_are_descriptors(store):
    dataset = fs.ClipDataset(
        store[:1], 4, clips_per_video=400, seed=0, transform=lambda s: s["frames"].float()
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 120, limits[1]))
    try:
        batches = list(fs.Loader(dataset, 200, num_workers=1, collate_fn=list))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_same(batches[0] + batches[1], list(dataset))


def test_persistent_workers_last_from_pass_to_pass_and_end_with_the_loader(store):
    loader = fs.Loader(clips(store, transform=with_pid), 4, num_workers=2, persistent_workers=True)
    counted = list(islice(loader, len(loader)))  # As Lightning, which never asks for the end.
    pids = [[batch["pid"][0].item() for batch in each] for each in (counted, loader)]
    assert pids[0] == pids[1] and len(set(pids[0]) & workers()) == 2
    del loader
    assert not set(pids[0]) & workers()


@linux_only
def test_an_abandoned_pass_leaves_no_process_and_no_shared_memory(store):
    gc.collect()
    before = workers(), shared_buffers()
    loader = fs.Loader(clips(store, seed=0), 2, num_workers=2)
    for batch in loader:
        assert len(workers() - before[0]) == 2 and shared_buffers() > before[1]
        frames, label = batch["frames"], batch["label"]
        break
    assert workers() == before[0]
    assert frames.equal(clips(store, seed=0)[[0, 1]]["frames"])
    del batch, frames
    assert shared_buffers() == before[1] and len(label) == 2  # A label holds no buffer.
    assert len(list(loader)) == 10


def test_a_worker_lends_few_buffers(store):
    loader = fs.Loader(fs.ClipDataset(store, 8, clips_per_video=20), 2, num_workers=1, prefetch=1)
    assert len({batch["frames"].data_ptr() for batch in loader}) <= 5


@linux_only
def test_buffers_that_were_held_for_long_are_freed(store):
    dataset = fs.ClipDataset(store, 8, clips_per_video=20)
    loader = fs.Loader(dataset, 2, num_workers=1, persistent_workers=True)
    before, held = shared_buffers(), list(loader)
    assert len(shared_buffers() - before) == 50
    del held
    for _ in loader:
        pass
    assert len(shared_buffers() - before) < 25


def test_workers_do_without_linuxs_unnamed_files(store, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    dataset = clips(store, seed=0)
    assert_same(list(fs.Loader(dataset, 4, num_workers=1)), list(fs.Loader(dataset, 4)))


def test_a_default_timeout_for_sockets_does_not_reach_the_workers_connection(store):
    dataset = clips(store, seed=0)
    socket.setdefaulttimeout(60)
    try:
        loader = fs.Loader(dataset, 4, num_workers=1, persistent_workers=True)
        batches = list(loader)
        time.sleep(0.1)  # The worker now waits for a request.
        assert len(list(loader)) == len(batches)
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.slow
@linux_only
def test_workers_hand_over_more_than_a_small_dev_shm_holds(built):
    program = """if True:
        import shutil, sys, framestore as fs
        clips = fs.ClipDataset(fs.FrameStore(sys.argv[1]), 64, clips_per_video=24)
        held = list(fs.Loader(clips, 60, num_workers=2))
        print(held[0]["frames"].nbytes > shutil.disk_usage("/dev/shm").total, len(held))"""
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m none /dev/shm && "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*small, "true"]).returncode:
        pytest.skip("a process may not have a /dev/shm of its own here")
    command = [*small, sys.executable, "-c", program, built]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.split() == ["True", "2"]


def test_two_passes_at_once_and_copies_have_workers_of_their_own(store):
    dataset = fs.ClipDataset(store, 8, sampling="uniform")
    loader = fs.Loader(dataset, 2, num_workers=1, persistent_workers=True)
    expected = list(fs.Loader(dataset, 2))
    assert_same(list(zip(loader, loader)), list(zip(expected, expected)))
    assert_same(list(copy.deepcopy(loader)), expected)

    def read_in_a_child():
        torch.set_num_threads(1)  # A fork loses torch's threads, and would wait for them.
        assert_same(list(loader), expected)

    assert cards.forked(read_in_a_child) == 0
    assert_same(list(loader), expected)


def test_any_value_that_pickles_arrives_as_it_was(store):
    def odd(samples):
        large = torch.arange(1 << 17).reshape(2, 256, 256)
        tensors = [large, large.permute(2, 0, 1), large[:, ::2], torch.tensor(1.5).bfloat16()]
        tensors += [torch.zeros(0, 4), torch.eye(2).to_sparse(), torch.ones(2, requires_grad=True)]
        tensors += [
            torch.tensor([1j]).conj(),
            samples[1]["frames"][2:, ::2],
            torch.ones(1).expand(5),
        ]
        return OrderedDict(tensors=tensors, array=np.arange(3), text=["a", None])

    dataset = clips(store, seed=0)
    found = next(iter(fs.Loader(dataset, 2, collate_fn=odd, num_workers=1)))
    expected = odd([dataset[0], dataset[1]])
    assert type(found) is OrderedDict and found.pop("text") == expected.pop("text")
    torch.testing.assert_close(found, expected)
    assert found["tensors"][1].stride() == (1, 65536, 256) and found["tensors"][6].requires_grad


def test_threads_in_workers_draw_anew_in_each_worker_and_epoch(store):
    def draw(sample):
        return {"draws": torch.tensor([random.random(), np.random.rand(), torch.rand(())])}

    batches, _ = two_epochs(fs.Loader(clips(store, transform=draw), 10, num_workers=2, threads=2))
    assert len(torch.cat([batch["draws"] for batch in batches]).unique()) == 120


def test_a_worker_uses_one_thread_of_opencv_and_of_torch(store):
    def threads(sample):
        cv2.blur(np.zeros((999, 999), np.uint8), (5, 5))
        return {"threads": torch.tensor([cv2.getNumThreads(), torch.get_num_threads()])}

    before = cv2.getNumThreads()
    cv2.setNumThreads(4)
    try:
        cv2.resize(np.zeros((999, 999, 3), np.uint8), (1500, 1500))  # Starts OpenCV's threads.
        [batch] = fs.Loader(clips(store[:1], transform=threads), 4, num_workers=1)
    finally:
        cv2.setNumThreads(before)
    assert batch["threads"].tolist() == [[1, 1]] * 4


class TwoArguments(Exception):
    def __init__(self, what, count):
        super().__init__(f"{what} {count}")
        self.count = count


class HoldsALock(ValueError):
    def __init__(self):
        super().__init__("locked")
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    "error",
    [KeyError("mine"), TwoArguments("mine", 2), HoldsALock(), FileNotFoundError(2, "gone", "a")],
    ids=repr,
)
def test_an_error_arrives_in_its_turn_with_its_type_the_key_and_the_traceback(error, store):
    def failing(sample):
        if sample["video_id"] == 3:
            raise error
        return sample

    before, batches = workers(), []
    with pytest.raises(type(error)) as caught:
        batches += fs.Loader(clips(store, transform=failing), 4, num_workers=2)
    said = "\n".join([str(caught.value), *caught.value.__notes__])
    assert str(error) in said and "'b/3.mp4'" in said and "in failing" in said
    assert getattr(caught.value, "count", None) == getattr(error, "count", None)
    assert len(batches) == 3 and workers() <= before


def test_an_error_of_a_class_that_pickle_cannot_find_arrives_as_its_base(store):
    class Local(ZeroDivisionError):
        pass

    def failing(sample):
        raise Local("mine")

    with pytest.raises(ZeroDivisionError, match=r"mine \(while reading 'a/0\.mp4'\)"):
        list(fs.Loader(clips(store, transform=failing), num_workers=1))


def test_a_batch_that_cannot_be_pickled_is_an_error(store):
    with pytest.raises(TypeError, match="cannot pickle"):
        list(fs.Loader(clips(store), collate_fn=lambda _: threading.Lock(), num_workers=1))


@pytest.mark.parametrize("good", [0, 3])
def test_a_samplers_error_comes_after_the_batches_before_it(good, store):
    def sampler():
        yield from range(good)
        raise ZeroDivisionError

    batches = []
    with pytest.raises(ZeroDivisionError):
        batches += fs.Loader(clips(store), sampler=sampler(), num_workers=2)
    assert len(batches) == good


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9. If memory ran out"),
        (lambda: os._exit(3), "exited with status 3"),
    ],
)
def test_a_worker_that_dies_is_an_error(die, message, store):
    dataset = clips(store, transform=lambda sample: die() if sample["index"] == 9 else sample)
    before = workers()
    with pytest.raises(fs.FrameStoreError, match=message):
        list(fs.Loader(dataset, 2, num_workers=2))
    assert workers() <= before


def test_a_worker_that_was_killed_between_passes_fails_one_pass(store):
    loader = fs.Loader(clips(store, transform=with_pid), 10, num_workers=2, persistent_workers=True)
    batch, _ = loader
    os.kill(batch["pid"][0].item(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="killed by signal 9"):
        list(loader)
    assert len(list(loader)) == 2


@pytest.mark.parametrize("ending", ["Ctrl-C", "killed"])
def test_no_worker_outlives_the_trainer(ending, store, tmp_path):
    def stuck(sample):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    def train():
        os.setpgrp()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            list(fs.Loader(clips(store, transform=stuck), num_workers=2))
        assert not workers()

    trainer = multiprocessing.Process(target=train)
    trainer.start()
    cards.wait_for(lambda: len(os.listdir(tmp_path)) == 2)
    if ending == "Ctrl-C":
        os.killpg(trainer.pid, signal.SIGINT)  # A terminal signals the workers too.
    else:
        trainer.kill()
    trainer.join(60)
    assert trainer.exitcode == (0 if ending == "Ctrl-C" else -signal.SIGKILL)
    cards.wait_for(lambda: not any(map(cards.is_running, os.listdir(tmp_path))))


@pytest.mark.slow
def test_a_program_that_ends_with_a_pass_under_way_ends_quietly(built):
    program = """if True:
        import os, sys, framestore as fs
        def transform(sample):
            print("read")
            return {"pid": os.getpid()}
        clips = fs.ClipDataset(fs.FrameStore(sys.argv[1]), 8, transform=transform)
        batches = iter(fs.Loader(clips, num_workers=1))
        print(next(batches)["pid"].item(), file=sys.stderr)"""
    command = [sys.executable, "-c", program, built]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.startswith("read") and not cards.is_running(int(done.stderr))
