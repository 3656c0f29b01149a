"""`VideoDecoder` and `VideoReader`; and, in the slow tests, the real ones on the same files."""

import multiprocessing
import pickle
import platform
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import cards
import framestore as fs
import originals
from framestore.format import index
from framestore.format.codecs import CODECS


def test_a_decoder_gives_frames_with_their_times_that_may_be_written_to(store):
    decoder = fs.VideoDecoder("/data/a/0.mp4", store=store, seek_mode="approximate", device="cpu")
    frames = decoder.get_frames_played_at(torch.tensor([4.05, 0.25, 0.25]))
    assert cards.numbers(frames.data.permute(0, 2, 3, 1)) == [40, 2, 2]
    assert frames.pts_seconds.tolist() == pytest.approx([4, 0.2, 0.2])
    assert frames.duration_seconds.tolist() == pytest.approx([0.1] * 3)
    metadata = decoder.metadata
    assert (len(decoder), metadata.num_frames_from_header, metadata.width) == (41, 41, 96)
    decoder[3:6].zero_()
    assert cards.numbers(decoder[3:6].permute(0, 2, 3, 1)) == [3, 4, 5]
    with pytest.raises(IndexError, match=r"less than 4\.1"):
        decoder.get_frame_played_at(4.1)


def test_a_reader_walks_through_a_video_and_decodes_few_groups_twice(store, codec, monkeypatch):
    reader, calls, real = fs.VideoReader("0.mp4", store=store, width=48), [], CODECS[codec].decode
    monkeypatch.setattr(CODECS[codec], "decode", lambda *a: calls.append(1) or real(*a))
    assert cards.numbers([frame.asnumpy() for frame in reader]) == list(range(41))
    assert codec != "h264" or len(calls) == 3
    reader.get_batch([1, 2]).asnumpy()[:] = 0
    assert reader[1:3].shape == (2, 64, 48, 3) and cards.numbers(reader[1:3]) == [1, 2]
    reader.seek(40)
    assert cards.numbers(reader.next()) == 40
    with pytest.raises(StopIteration):
        reader.next()


def test_a_path_means_the_longest_key_that_it_ends_in(out):
    keys = ["a.mp4", "cats/a.mp4", "cats/b.mp4", "dogs/b.mp4", "dogs/sleeping café.mp4"]
    with fs.Writer(out) as writer:
        for frames, key in enumerate(keys, 1):
            writer.add(key, originals.frames(frames, size=(24, 16)), fps=10)

    def found(path):
        return keys[len(fs.VideoReader(path, store=out)) - 1]

    assert found("/data/cats//./a.mp4") == found(out / "cats/a.mp4") == "cats/a.mp4"
    assert found("/data/wildcats/a.mp4") == found("a.mp4") == "a.mp4"
    assert found("sleeping cafe\u0301.mp4") == keys[4]
    for path, message in {
        "b.mp4": "could be 'cats/b.mp4', 'dogs/b.mp4'",
        "/data/dog/b.mp4": "nearest is 'dogs/b.mp4'",
        "cats/sleeping café.mp4": "nearest is 'dogs/sleeping café.mp4'",
        "/data/dogs/sleping café.avi": "nearest is 'dogs/sleeping café.mp4'",
    }.items():
        with pytest.raises(KeyError, match=message):
            found(path)
    fs.remove(out, "cats/a.mp4")
    with pytest.raises(KeyError, match="was removed"):
        found("/data/cats/a.mp4")


@pytest.mark.one_codec
def test_what_would_change_the_frames_is_refused_and_a_resampled_store_warns(store, out):
    for options in ({"device": "cuda"}, {"transforms": [abs]}, {"stream_index": 0}):
        with pytest.raises(fs.OptionError):
            fs.VideoDecoder("0.mp4", store=store, **options)
    with pytest.raises(fs.OptionError, match="got a bytes"):
        fs.VideoReader(b"\0\0\0 ftyp", store=store)
    cards.build(store[4:], out, fps=5)
    with pytest.warns(fs.FrameStoreWarning, match="--fps 5") as caught:
        assert cards.numbers(fs.VideoReader("4.mp4", store=out)[:]) == [28, 30, 32, 34]
    assert caught[0].filename == __file__


STAND_INS = [fs.VideoReader, partial(fs.VideoDecoder, dimension_order="NHWC")]


def first_card(stand_in, path, store):
    return cards.numbers(np.asarray(stand_in(path, store=store)[0]))


@pytest.mark.one_codec
def test_they_take_their_models_arguments_by_name_and_in_order(store):
    assert len(fs.VideoReader(uri="0.mp4", store=store)) == 41
    assert fs.VideoReader("0.mp4", None, 32, 24, 1, -1, store=store)[0].shape == (24, 32, 3)
    assert len(fs.VideoDecoder(source="0.mp4", stream_index=None, store=store)) == 41


@pytest.mark.one_codec
def test_they_take_float_tensors_as_indices(store):
    reader, decoder = (stand_in("0.mp4", store=store) for stand_in in STAND_INS)
    whole, fractions = torch.linspace(0, 8, 3), torch.tensor([0.9, 4.2, 8.5])
    for indices in whole, whole.double(), fractions:  # Both models cut fractions off.
        assert cards.numbers(decoder.get_frames_at(indices).data) == [0, 4, 8]
        assert cards.numbers(reader.get_batch(indices)) == [0, 4, 8]
    assert cards.numbers(decoder[whole[1]]) == cards.numbers(reader[whole[1]]) == 4
    with pytest.raises(TypeError, match="whole number"):
        decoder[fractions[1]]


@pytest.mark.parametrize("stand_in", STAND_INS)
@pytest.mark.parametrize("layout", ["{}/a.mp4", "a/{}.mp4", "day/{}/cats/a.mp4"])
def test_a_path_gives_the_camera_that_it_names(layout, stand_in, tmp_path, out):
    paths = {name: tmp_path / "videos" / layout.format(name) for name in ("top", "wrist", "side")}
    for n, path in enumerate(paths.values()):
        cards.video(path, 2, first=10 * n)
    store = cards.build(tmp_path / "videos", out, cameras="top,wrist")
    assert first_card(stand_in, paths["top"], out) == 0
    assert first_card(stand_in, paths["wrist"], out) == 10
    assert first_card(stand_in, paths["top"], store.select(camera="wrist")) == 0
    assert first_card(stand_in, store[0].key, out) == 0
    with pytest.raises(KeyError):
        stand_in(paths["side"], store=out)


@pytest.mark.parametrize("stand_in", STAND_INS)
def test_a_file_of_another_size_is_not_its_stored_namesake(stand_in, tmp_path, out):
    cards.video(tmp_path / "train/cats/1.mp4", 2)
    cards.video(tmp_path / "val/cats/1.mp4", 5, first=9)
    cards.build(tmp_path / "train", out)
    moved = shutil.copytree(tmp_path / "train", tmp_path / "moved")
    assert first_card(stand_in, moved / "cats/1.mp4", out) == 0
    with pytest.raises(KeyError, match=r"not the file that was stored as 'cats/1\.mp4'") as caught:
        stand_in(tmp_path / "val/cats/1.mp4", store=out)
    assert not isinstance(caught.value, RuntimeError)  # Or a script would skip the whole split.


@pytest.mark.parametrize("stand_in", STAND_INS)
def test_a_failure_is_told_until_its_key_is_stored(stand_in, tmp_path, out):
    cards.video(tmp_path / "monday/a.mp4", 2)
    (tmp_path / "monday/extra").mkdir()
    for name in "a.mp4", "b.mp4":
        (tmp_path / "monday/extra" / name).touch()
    cards.video(tmp_path / "tuesday/c.mp4", 2)
    cards.build(tmp_path / "monday", out)
    assert not fs.build(tmp_path / "tuesday", out, quiet=True).failed
    copy = cards.build(out, tmp_path / "copy")
    for store in out, copy, pickle.loads(pickle.dumps(fs.FrameStore(out))):
        for path in "/gone/extra/a.mp4", "b.mp4":
            with pytest.raises(RuntimeError, match=r"'extra/[ab]\.mp4' failed.*: empty file"):
                stand_in(path, store=store)
    cards.video(tmp_path / "mended/extra/a.mp4", 2, first=5)
    cards.build(tmp_path / "mended", out)
    assert first_card(stand_in, "/gone/extra/a.mp4", out) == 5
    with fs.Writer(out) as writer:
        writer.add("extra/b.mp4", originals.frames(2), fps=10)
    assert not fs.FrameStore(out).selection.snapshot.manifest.failures


class Script(Dataset):
    """Each sample says how often its process has read an index."""

    def __init__(self, store, reads):
        self.store, self.reads = store, reads

    def __len__(self):
        return 6

    def __getitem__(self, n):
        frame = fs.VideoDecoder("/data/b/2.mp4", store=self.store, dimension_order="NHWC")[n]
        return cards.numbers(frame), len(self.reads)


@pytest.mark.one_codec
def test_a_worker_opens_a_store_once_however_many_decoders_it_makes(copied, monkeypatch):
    reads, real = [], index.read
    monkeypatch.setattr(index, "read", lambda *a: reads.append(1) or real(*a))
    loader = DataLoader(Script(copied, reads), None, num_workers=1, multiprocessing_context="fork")
    assert list(map(tuple, loader)) == [(14 + n, 1) for n in range(6)]


@pytest.mark.one_codec
def test_a_readers_frames_reduce_to_plain_numbers(built):
    frame = fs.VideoReader("0.mp4", store=built)[0]
    assert type(frame.max()) is np.uint8 and isinstance(frame.mean(), float)
    assert (frame // 2).asnumpy().max() == frame.max() // 2


def test_a_reader_needs_neither_torch_nor_decord(built):
    program = """if True:
        import sys, framestore as fs
        sys.modules["torch"] = sys.modules["decord"] = None
        print(fs.VideoReader("0.mp4", store=sys.argv[1])[0].asnumpy().shape)"""
    assert cards.python(program, built) == "(64, 96, 3)\n"


@pytest.fixture(scope="module", params=["10.mp4", "29.97.mp4", "25.mkv", "variable.mp4"])
def pair(request, tmp_path_factory):
    """A file, and its store. Where the `dev` extra installs the real ones, they must be there."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("ffmpeg"):
        pytest.skip("the real decoders need Linux on x86-64, and torchcodec a system ffmpeg")
    path = tmp_path_factory.mktemp("peers") / "videos" / request.param
    rate = {"29.97": "30000/1001", "25": 25}.get(path.stem, 10)
    gaps = " -bf 0 -vf setpts=PTS+4*gte(N\\,10) -fps_mode vfr" * (path.stem == "variable")
    cards.video(path, 40, cards.H264 + gaps, rate=rate)
    return str(path), cards.build(path.parent, path.parent.parent / "store")


def assert_alike(ours, theirs):
    if hasattr(theirs, "pts_seconds"):
        for name in ("data", "pts_seconds", "duration_seconds"):
            assert type(getattr(ours, name)) is type(getattr(theirs, name))
            assert_alike(getattr(ours, name), getattr(theirs, name))
        return
    ours, theirs = (np.asarray(x.asnumpy() if hasattr(x, "asnumpy") else x) for x in (ours, theirs))
    assert (ours.shape, ours.dtype.kind == "u") == (theirs.shape, theirs.dtype.kind == "u")
    if ours.dtype != np.uint8:
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    elif ours.size:
        # Chroma is upsampled differently. Another frame would differ by 10 levels or more.
        assert np.abs(ours.astype(int) - theirs).mean((-3, -2, -1)).max() < 5


def compare(ours, theirs, calls):
    """Each call gives the same, or an error that a handler for the real one's would catch."""
    errors = 0
    for call in calls:
        try:
            expected = call(theirs)
        except Exception as error:
            errors += 1
            with pytest.raises(type(error)):
                call(ours)
        else:
            assert_alike(call(ours), expected)
    assert 0 < errors < len(calls)


def method(name, *arguments):
    return lambda reader: getattr(reader, name)(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_a_decoder_does_what_torchcodecs_does(pair, order):
    from torchcodec.decoders import VideoDecoder

    path, store = pair
    theirs = VideoDecoder(path, dimension_order=order)
    ours = fs.VideoDecoder(path, store=store, dimension_order=order)
    for name in vars(theirs.metadata):
        if getattr(ours.metadata, name) is not None and not name.endswith("_from_header"):
            assert getattr(ours.metadata, name) == getattr(theirs.metadata, name), name
    end, pts = theirs.metadata.end_stream_seconds, theirs.get_all_frames().pts_seconds
    indices = [0, 39, 40, -1, -40, -41, np.int64(9)]
    ranges = [(0, 40, 1), (3, 30, 7), (-5, 100, 1), (5, 5, 1), (5, 2, 1), (9, 2, -1), (0, 2, 0)]
    times = [0, -0.01, 0.2999, pts[7].item(), end - 1e-4, end, float("nan")]
    spans = [(0, end), (0.25, 0.25), (0.25, 0.26), (0.5, 0.2), (-0.1, 1), (end, end), (1, end + 1)]
    spans += [(pts[3].item(), pts[9].item())]
    calls = [len, method("__getitem__", [1]), method("get_all_frames", 4)]
    calls += [method(name, i) for name in ("__getitem__", "get_frame_at") for i in indices]
    calls += [method("get_frames_at", [5, i, 5]) for i in indices]
    calls += [method("get_frames_at", torch.linspace(0, 39, 6))]
    calls += [method("__getitem__", slice(*r)) for r in ranges]
    calls += [method("get_frames_in_range", *r) for r in ranges]
    calls += [method("get_frame_played_at", t) for t in times]
    calls += [method("get_frames_played_at", t) for t in (pts, pts.float(), [], [end], [-0.01])]
    calls += [method("get_frames_played_in_range", *s, f) for s in spans for f in (None, 7, 60)]
    calls += [lambda d: list(d.get_frames_at([1, 2]))[1], lambda d: tuple(d.get_frame_at(3))[1]]
    compare(ours, theirs, calls)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["repeat_last", "wrap"])
def test_torchcodecs_samplers_draw_the_same_clips_from_ours(pair, policy):
    from torchcodec import samplers
    from torchcodec.decoders import VideoDecoder

    path, store = pair
    decoders = fs.VideoDecoder(path, store=store), VideoDecoder(path)
    by_index = {"num_clips": 3, "num_indices_between_frames": 5, "sampling_range_end": 40}
    by_time = {"seconds_between_frames": 0.2, "sampling_range_end": 1.3}
    for sampler in (
        partial(samplers.clips_at_random_indices, **by_index),
        partial(samplers.clips_at_regular_indices, **by_index),
        partial(samplers.clips_at_random_timestamps, num_clips=3, **by_time),
        partial(samplers.clips_at_regular_timestamps, seconds_between_clip_starts=0.3),
    ):
        clips = []
        for decoder in decoders:
            torch.manual_seed(0)
            clips.append(sampler(decoder, num_frames_per_clip=4, policy=policy))
        assert_alike(*clips)


@pytest.mark.slow
@pytest.mark.parametrize("size", [{}, {"width": 192}, {"width": 192, "height": 96}])
def test_a_reader_does_what_decords_does(pair, size):
    """In a child: decord makes its libraries global, and OpenCV then cannot read a PNG."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(compare_with_decord, *pair, size).result()


def compare_with_decord(path, store, size):
    import decord

    theirs = decord.VideoReader(path, decord.cpu(0), num_threads=1, **size)
    ours = fs.VideoReader(path, decord.cpu(0), num_threads=1, store=store, **size)
    following = method("next")

    def then_next(name, argument):
        return lambda reader: (getattr(reader, name)(argument), reader.next())[1]

    calls = [following, following, len, lambda reader: round(reader.get_avg_fps(), 1)]
    for i in (0, 39, 40, -1, -40, -41, np.int64(9)):
        calls += [method("__getitem__", i), following, method("get_batch", [3, i]), following]
        calls += [method("get_frame_timestamp", i), method("get_frame_timestamp", [3, i])]
        calls += [then_next("seek_accurate", i)]
    calls += [method("__getitem__", slice(*s)) for s in ((3, 30, 7), (5, 2), (None, None, -9))]
    calls += [method("get_batch", b) for b in ([], np.linspace(0, 39, 5), (2, 2, 1))]
    calls += [then_next("seek", i) for i in (0, 40, -1)]
    calls += [then_next("skip_frames", n) for n in (3, 0, 100)]
    calls += [lambda reader: np.stack([frame.asnumpy() for frame in reader])]
    compare(ours, theirs, calls)
    with pytest.raises(fs.OptionError, match="CPU"):
        fs.VideoReader(path, decord.gpu(0), store=store)
