"""What only a codec with many frames in a chunk can get wrong."""

import json
import shutil
import subprocess
from contextlib import suppress

import av
import cv2
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import cards
import framestore as fs
from framestore.common.shapes import Box, Size
from framestore.format import codecs
from framestore.format.codecs import h264, yuv

G = h264.H264.group
LENGTHS = [2 * G + 11, 1, G, 2, G + 1]
CODEC = codecs.named("h264", {})


def pixels(codec, chunk, size, picks):
    frames = dict(codec.decode(chunk, picks))
    return np.array([codec.to_rgb(frames[pick], size, Box(0, 0, *size)) for pick in picks])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Moving noise of an odd size, under the cards: each frame leans on its neighbours."""
    folder = tmp_path_factory.mktemp("h264")
    noise = np.random.default_rng(0).integers(-25, 25, (200, 200, 1))
    for n, count in enumerate(LENGTHS):
        frames = [
            (cards.card(t % 64, 75, 49) + noise[t : t + 49, t : t + 75]).clip(0, 255)
            for t in range(count)
        ]
        cards.encode(folder / f"videos/{n}.mkv", frames, "-c:v ffv1 -pix_fmt gbrp")
    # A far larger video makes the small ones share a shard.
    cards.video(folder / "videos/large.mp4", 64, size=(640, 480))
    fs.build(folder / "videos", folder / "store", size="native", codec="h264", quiet=True)
    return folder / "store"


@pytest.fixture(scope="module")
def store(folder):
    return fs.FrameStore(folder)[: len(LENGTHS)]


@pytest.fixture(scope="module")
def whole(store):
    return [video[:] for video in store]


def test_odd_sizes_and_single_frames_are_stored_as_they_are(store, whole):
    assert [frames.shape for frames in whole] == [(count, 49, 75, 3) for count in LENGTHS]
    assert cards.numbers(whole[0]) == [n % 64 for n in range(LENGTHS[0])]
    assert [video.source_frames.tolist() for video in store] == [[*range(n)] for n in LENGTHS]


def test_zarr_reads_each_video_from_a_multiple_of_the_group_with_zeros_after(folder, store, whole):
    assert len(set(store.table["shard"].to_pylist())) < len(store)
    for row, frames in zip(store.table.to_pylist(), whole):
        group = zarr.open_group(folder / "shards" / row["shard"], mode="r")
        start, stop = row["start"], row["start"] + row["frames"]
        assert start % G == 0 and group["frames"].chunks == (G, 49, 75, 3)
        assert np.array_equal(group["frames"][start:stop], frames)
        for name in ("frames", "time", "source_frame"):
            assert len(group[name][:]) % G == 0 and not group[name][stop : -(-stop // G) * G].any()
    document = json.loads((cards.frames_file(folder, 0).parent / "zarr.json").read_text())
    names = [codec["name"] for codec in document["codecs"][0]["configuration"]["codecs"]]
    assert names == ["framestore.h264", "crc32c"]


@given(st.data())
def test_a_frame_has_the_same_pixels_however_it_is_reached(folder, store, whole, data):
    n = data.draw(st.integers(0, len(LENGTHS) - 1))
    video, count, row = store[n], LENGTHS[n], store.table.to_pylist()[n]
    part = data.draw(st.slices(count))
    listed = data.draw(st.lists(st.integers(0, count - 1), min_size=1, max_size=6))
    assert np.array_equal(video[part], whole[n][part])
    assert np.array_equal(video[listed], whole[n][listed])
    assert np.array_equal(video[listed[0]], whole[n][listed[0]])
    array = zarr.open_array(folder / "shards" / row["shard"] / "frames", mode="r")
    assert np.array_equal(array[row["start"] + listed[0]], whole[n][listed[0]])


@given(st.integers(1, 49), st.integers(1, 75), st.integers(1, 5), st.sampled_from(range(4)))
def test_every_dataset_and_crop_has_those_pixels_too(store, whole, height, width, stride, kind):
    options = {"stride": stride, "crop": (height, width)}
    dataset = [
        lambda: fs.StripeDataset(store, 2, 5, overlap=1, **options),
        lambda: fs.ClipDataset(store, 9, seed=stride, **options),
        lambda: fs.ClipDataset(store, 4, sampling="sliding", hop=6, **options),
        lambda: fs.VideoDataset(store, **options),
    ][kind]()
    top, left = (49 - height) // 2, (75 - width) // 2
    for batch in fs.Loader(dataset, 2, threads=3):
        ids = batch["video_id"].reshape(len(batch["frame"]), -1).expand_as(batch["frame"])
        real = batch["frame"] >= 0
        expected = np.array([whole[n][t] for n, t in zip(ids[real], batch["frame"][real])])
        assert np.array_equal(batch["frames"][real], expected[:, top:, left:][:, :height, :width])


def test_a_chunk_is_a_stream_that_ffmpeg_plays_alone():
    data = CODEC.encode([cards.card(n) for n in range(G)])
    command = [
        cards.BUNDLED,
        *["-v", "error", "-f", "h264", "-i", "-", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"],
    ]
    played = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    frames = np.frombuffer(played, np.uint8).reshape(-1, 64, 96, 3)
    assert cards.numbers(frames) == list(range(G))
    assert np.abs(cards.quadrants(frames) - cards.QUADRANTS).max() <= 4


@pytest.mark.parametrize("crf", [0, 51])
@pytest.mark.parametrize("size", [Size(1, 1), Size(2, 701), Size(400, 401)])
def test_any_size_and_crf_comes_back(size, crf):
    codec = codecs.named("h264", {"crf": crf})
    frames = [np.full((*size, 3), 20 * n, np.uint8) for n in range(10)]
    chunk = np.frombuffer(codec.encode(frames), np.uint8)
    found = pixels(codec, chunk, size, range(10))
    assert codec.count(chunk) == 10
    assert np.abs(found.astype(int) - frames).max() <= (1 if crf == 0 else 100)


@given(st.integers(0, 349), st.integers(0, 420), st.integers(1, 350), st.integers(1, 421))
def test_a_box_of_a_large_frame_has_the_pixels_of_one_plain_conversion(top, left, height, width):
    noise = np.random.default_rng(0).integers(0, 256, (350, 421, 3), np.uint8)
    planes, box = (
        yuv.from_rgb(noise),
        Box(top, left, min(height, 350 - top), min(width, 421 - left)),
    )
    found = np.zeros((*box[2:], 3), np.uint8)
    yuv.to_rgb(av.VideoFrame.from_ndarray(planes, "yuv420p"), Size(350, 421), box, found)
    assert np.array_equal(found, cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_I420)[box.slices])


def test_the_same_frames_give_the_same_bytes_whatever_was_in_memory(whole):
    def encoded(rubbish):
        [np.full(1 << size, rubbish, np.uint8) for size in range(4, 17) for _ in range(20)]
        return CODEC.encode(list(whole[0][:G]))

    assert len({encoded(rubbish) for rubbish in (0, 1, 85, 170, 255)}) == 1


def test_frames_that_nothing_refers_to_are_not_decoded(store, decoded):
    store[0][G - 2]
    assert len(decoded) <= G // 4


@pytest.mark.parametrize(
    "read",
    [
        lambda store: list(store[0]),
        lambda store: list(fs.Loader(fs.StripeDataset(store, 1), threads=3)),
        lambda store: list(DataLoader(fs.StripeDataset(store, 1, 3, overlap=2))),
        lambda store: list(
            fs.Loader(fs.ClipDataset(store, 8, stride=2, sampling="sliding", hop=1), 4)
        ),
    ],
)
def test_reading_in_order_decodes_each_frame_once(read, store, decoded):
    read(store[:1])
    assert LENGTHS[0] <= len(decoded) <= LENGTHS[0] + G  # Stripes wrap to the first group again.


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_decode_after_their_parent_has(start, folder):
    large = fs.FrameStore(folder)[-1:]
    dataset = fs.StripeDataset(large, 2, 8, crop=fs.RandomResizedCrop(400))
    expected = list(fs.Loader(dataset))
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 120}
    cards.assert_same(list(DataLoader(dataset, 2, collate_fn=fs.collate, **options)), expected)


def test_a_damaged_chunk_is_an_error_with_the_key_and_spoils_no_other(folder, whole, out):
    path = cards.frames_file(shutil.copytree(folder, out), 0)
    intact = path.read_bytes()
    chunks = fs.FrameStore(out).table["shard_frames"][0].as_py() // G
    length = int.from_bytes(intact[-4 - 16 * chunks + 8 :][:8], "little")
    for offset in np.linspace(0, length - 1, 12).astype(int):
        cards.flip(path, offset)
        damaged = fs.FrameStore(out)[:1]
        for read in (damaged[0].__getitem__, fs.StripeDataset(damaged, 1).__getitem__):
            with pytest.raises(fs.StoreError, match=r"'0\.mkv'.*checksum"):
                read(0)
        assert np.array_equal(damaged[0][G:], whole[0][G:])
        path.write_bytes(intact)


@given(st.data())
def test_a_stream_that_is_garbage_is_an_error_at_worst(data):
    intact = CODEC.encode([cards.card(n, 32, 32) for n in range(10)])
    harmed = bytearray(intact)
    for at in data.draw(st.lists(st.integers(0, len(harmed) - 1), max_size=4)):
        harmed[at] = data.draw(st.integers(0, 255))

    def decode(stream):
        return pixels(CODEC, np.frombuffer(stream, np.uint8), Size(32, 32), [3, 9])

    with suppress(ValueError):
        decode(harmed[: data.draw(st.integers(1, len(harmed)))])
    assert cards.numbers(decode(intact)) == [3, 9]


def test_crf_belongs_to_h264_and_is_kept(videos, out):
    with pytest.raises(fs.OptionError, match="--crf 20 needs --codec h264"):
        fs.build(videos, out, crf=20)
    with pytest.raises(fs.OptionError, match="--quality 20 needs --codec jpeg"):
        fs.build(videos, out, codec="h264", quality=20)
    with pytest.raises(fs.OptionError, match="--crf must be at most 51"):
        fs.build(videos, out, codec="h264", crf=52)
    cards.build(videos / "c", out, codec="h264", crf=0)
    assert "--codec h264 --crf 0" in cards.run("inspect", out).stdout
    with pytest.raises(fs.BuildError, match="built with --crf 0"):
        fs.build(videos, out, crf=30)


def test_stripes_that_overlap_by_ticks_decode_each_frame_once(store, decoded):
    stripes = fs.StripeDataset(store[:1], 1, 6, overlap=5, fps=1, tail="pad")
    for index in range(len(stripes)):
        stripes[index]
    assert len(decoded) == LENGTHS[0]


def test_ticks_that_are_a_group_apart_decode_only_what_they_need(store, decoded):
    stripes = fs.StripeDataset(store[:1], 1, fps=10 / G)
    assert [sample["frame"].item() for sample in stripes] == [0, G, 2 * G]
    assert len(decoded) == 3


def test_shuffled_sliding_clips_that_come_one_by_one_decode_only_what_they_need(store, decoded):
    clips = fs.ClipDataset(store, 1, sampling="sliding")
    clips[-1]
    decoded.clear()
    assert clips[G]["frame"] == G and len(decoded) == 1
