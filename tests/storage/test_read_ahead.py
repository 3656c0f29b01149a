"""A Loader on a remote store."""

import threading
from collections import Counter

import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import cards
import framestore as fs
from cards import Wrapper
from framestore.format.codecs import h264
from framestore.training import batches as batching

raw = pytest.mark.parametrize("codec", ["raw"], indirect=True)


class Locking(Wrapper):
    lock = threading.Lock()

    def __getitem__(self, index):
        with self.lock:
            return self.dataset[index]


def clips(store, **options):
    return fs.ClipDataset(store, 4, clips_per_video=8, **options)


def ours():
    return [thread for thread in threading.enumerate() if "framestore-loader" in thread.name]


NESTINGS = {
    "plain": clips,
    "joined": lambda s: Subset(ConcatDataset([clips(s), clips(s[::-1])]), range(0, 80, 3)),
    "wrapped": lambda s: Wrapper(clips(s)),
    "both": lambda s: ConcatDataset([Locking(clips(s[:2])), clips(s)]),
}


@raw
@pytest.mark.parametrize("make", NESTINGS.values(), ids=NESTINGS)
def test_unseeded_batches_and_states_are_those_of_the_folder(make, web, built, store, monkeypatch):
    monkeypatch.setattr(batching, "MOST_AHEAD", 1 << 20)

    def two_passes(store):
        torch.manual_seed(0)
        loader = fs.Loader(make(store), 3, shuffle=True, threads=2)
        return zip(*[(batch, loader.state_dict()) for _ in range(2) for batch in loader])

    (there, their_states), (here, states) = two_passes(web.open(built)), two_passes(store)
    cards.assert_same(list(there), list(here))
    assert their_states == states


@raw
@pytest.mark.parametrize(("wrap", "threads", "at_once"), [(lambda d: d, 1, 33), (Wrapper, 16, 16)])
def test_many_batches_are_in_flight(wrap, threads, at_once, web, built):
    batches = iter(fs.Loader(wrap(clips(web.open(built))), threads=threads, prefetch=0))
    next(batches)
    arrived, enough = [], threading.Event()

    def hold(request):
        if "/frames/c" in request.name:
            arrived.append(request)
            if len(arrived) >= at_once:
                enough.set()
            return None if enough.wait(60) else 403
        return None

    web.fault = hold
    assert len(list(batches)) == 39


@raw
def test_decoding_keeps_to_its_threads_and_its_order(web, built):
    seen = []

    def note(sample):
        seen.append((threading.get_ident(), int(sample["index"])))
        return sample

    list(fs.Loader(clips(web.open(built), transform=note), 2, threads=1))
    assert seen == [(seen[0][0], n) for n in range(40)]


@raw
def test_the_bytes_ahead_are_bounded_by_the_size_of_the_last_batches(
    web, built, store, monkeypatch
):
    large = store[0][:].nbytes
    monkeypatch.setattr(batching, "MOST_AHEAD", 3.5 * large)
    order = [[0]] + [[4]] * 30
    batches = iter(
        fs.Loader(fs.VideoDataset(web.open(built)), batch_sampler=order, threads=1, prefetch=0)
    )
    next(batches), next(batches)
    cards.wait_for(lambda: len(web.served()) >= 2 + 3)
    batches.close()
    assert len(web.served()) == 2 + 3 and not ours()


@raw
@pytest.mark.parametrize("wrap", [lambda d: d, Wrapper])
def test_leaving_early_does_not_wait_for_a_silent_server(wrap, web, built, store):
    far = web.open(built)
    order = [[0], [1], *([n] for n in range(16, 24))]
    loader = fs.Loader(wrap(clips(far)), batch_sampler=order, threads=2)
    web.fail("stall", part=far.table["shard"][2].as_py())
    batches = iter(loader)
    next(batches), next(batches)
    cards.wait_for(lambda: any(far.table["shard"][2].as_py() in name for name in web.asked))
    batches.close()
    assert not ours()
    web.fail(None)
    assert (far[2][:] == store[2][:]).all()


@raw
def test_a_program_ends_while_it_holds_a_pass_that_waits(web, built):
    program = """if True:
        import sys, framestore as fs
        from framestore.training import batches as batching
        batching.MOST_AHEAD = 600_000
        videos = fs.VideoDataset(fs.FrameStore(sys.argv[1]))
        batches = iter(fs.Loader(videos, batch_sampler=[[4]] * 2 + [[0]] * 20, threads=1))
        print(len([next(batches), next(batches)]))"""
    assert cards.python(program, web.url_of(built), timeout=120).strip() == "2"


@raw
def test_errors_come_in_their_turn(web, built):
    def order():
        yield from ([n] for n in range(20))
        raise ZeroDivisionError

    far, got = web.open(built), []
    with pytest.raises(ZeroDivisionError):
        got.extend(fs.Loader(clips(far), batch_sampler=order()))
    assert len(got) == 20
    web.fail(403, part=far.table["shard"][3].as_py())
    with pytest.raises(fs.StoreError, match=r"'b/3\.mp4'.*403"):
        got.extend(fs.Loader(clips(far)))
    assert len(got) == 20 + 24 and not ours()


WALKS = {
    "stripes": lambda s: fs.Loader(fs.StripeDataset(s, 3, 4, overlap=1)),
    "sliding": lambda s: fs.Loader(fs.ClipDataset(s, 8, sampling="sliding", hop=2), 2),
}


@pytest.mark.parametrize("make", WALKS.values(), ids=WALKS)
def test_a_walk_fetches_no_chunk_or_table_twice(make, web, built, store):
    cards.assert_same(list(make(web.open(built))), list(make(store)))
    assert max(Counter(web.log).values()) == 1
    fetched = sum(request.length for request in web.served("/shards/"))
    assert fetched <= 1.2 * sum(store.table["bytes"].to_pylist())


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_scattered_sliding_clips_decode_no_more_than_from_the_folder(web, built, store, decoded):
    def packets(store):
        decoded.clear()
        sliding = fs.ClipDataset(store, 1, sampling="sliding")
        # The first clip to be read counts as in order, so no other may overtake it.
        list(fs.Loader(sliding, sampler=[0, 135, 45, 90], threads=1))
        return len(decoded)

    assert packets(web.open(built)) == packets(store) < 2 * h264.H264.group
