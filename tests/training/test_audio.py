from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import cards
import framestore as fs
import sounds
from sounds import RATE

pytestmark = pytest.mark.one_codec


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio") / "videos"
    noise = np.random.default_rng(0).uniform(0.01, 0.05, 3 * 48_000)
    samples = noise + sounds.clicks(3, [0.4, 1.44, 2.4])
    sounds.flashing(folder / "a.mkv", "-c:a flac", flashes=(10, 36, 60), samples=samples)
    sounds.flashing(folder / "b.mp4", "-c:a aac", 45, (12, 24), rate=30000 / 1001)
    cards.video(folder / "silent.mp4", 8, size=(48, 32), rate=25)
    return folder


@pytest.fixture(scope="module")
def heard(folder, codec):
    return cards.build(folder, folder.with_name(codec), codec=codec, audio=RATE, audio_channels=2)


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"fps": 12.5}])
def test_a_clips_click_comes_with_its_flash(options, heard):
    flashes = 0
    for selection in (heard[:1], heard.segments(["a.mkv"], [4], [70])):
        for clip in fs.ClipDataset(selection, 7, sampling="sliding", fields=["audio"], **options):
            assert clip["audio"].shape == (2, 4480 * (2 if options else 1))
            lights = sounds.seen(clip["frames"], clip["time"])
            for light in lights:
                assert min(abs(click - light) for click in sounds.heard(clip["audio"])) < 0.001
            flashes += len(lights)
    assert flashes == 6


def test_every_clip_at_one_rate_has_one_length(heard):
    clips = fs.ClipDataset(heard[1:2], 4, sampling="sliding", hop=1, fields=["audio"])
    assert {clip["audio"].shape[1] for clip in clips} == {2135}
    assert sounds.heard(clips[10]["audio"]) == pytest.approx([2 * 1001 / 30000], abs=0.001)


@pytest.mark.parametrize(("tail", "slots"), [("repeat", 8), ("wrap", 8), ("pad", 8), ("shrink", 3)])
def test_filler_and_what_follows_a_segment_are_silent(tail, slots, heard):
    part = heard.segments(["a.mkv"], [20], [25])
    clips = fs.ClipDataset(part, 8, stride=2, tail=tail, fields=["audio"])
    audio = clips[0]["audio"]
    assert audio.shape == (2, slots * 1280) and not audio[:, 5 * 640 :].any()
    assert np.array_equal(audio[:, : 5 * 640], heard[0].audio[:, 20 * 640 : 25 * 640])
    assert np.array_equal(audio[:, : 5 * 640], part[0].audio) and part[0].audio.all()
    assert clips[[0]]["audio_length"].tolist() == [3 * 1280]


@pytest.mark.parametrize("sampling", ["segments", "spread"])
def test_frames_from_the_whole_video_come_with_all_its_sound(sampling, heard):
    clips = fs.ClipDataset(heard, 4, sampling=sampling, fields=["audio"])
    assert np.array_equal(clips[0]["audio"], heard[0].audio)
    for batch in clips[[0, 2]], fs.collate([clips[0], clips[2]], length=4):
        assert batch["audio_length"].tolist() == [48_000, 8 * 640]
        assert batch["audio"].shape == (2, 2, 48_000) and not batch["audio"][1].any()


def test_a_budget_of_ticks_comes_with_all_the_videos_sound(heard):
    videos = fs.VideoDataset(heard, fps=5, max_len=2, sampling="spread", fields=["audio"])
    assert np.array_equal(videos[0]["audio"], heard[0].audio)


def louder(sample):
    return sample | {"sound": sample["sound"] * 2}


@pytest.mark.parametrize(
    ("length", "lengths", "room"),
    [(None, [48_000, 24_024, 5120], 48_000), (20, [12_800, 10_677, 5120], 12_800)],
)
def test_sound_is_padded_and_truncated_with_time(length, lengths, room, heard):
    videos = fs.VideoDataset(heard, fields={"sound": "audio"}, transform=louder)
    collate = partial(fs.collate, length=length)
    [batch] = DataLoader(videos, 3, collate_fn=collate, num_workers=1)
    cards.assert_same([batch], list(fs.Loader(videos, 3, collate_fn=collate)))
    assert batch["sound_length"].tolist() == lengths and batch["sound"].shape == (3, 2, room)
    for row, video, real in zip(batch["sound"], heard[:2], lengths):
        assert np.array_equal(row[:, :real], 2 * video.audio[:, :real]) and not row[:, real:].any()


def test_a_batch_read_whole_is_what_collate_makes_of_its_samples(heard):
    for dataset in fs.VideoDataset, partial(fs.ClipDataset, clip_len=12, seed=0):
        samples = dataset(heard, fields=["audio", "affine"])
        cards.assert_same(samples[[0, 1, 2]], fs.collate(list(samples)))


def test_what_a_transform_calls_audio_or_makes_of_it_is_stacked(heard):
    for fields in ([], ["audio"]):
        clips = fs.ClipDataset(
            heard, 4, fields=fields, transform=lambda s: s | {"audio": torch.ones(2, 9)}
        )
        batch = fs.collate([clips[0], clips[1]], length=2)
        assert batch["audio"].shape == (2, 2, 9) and "audio_length" not in batch


def test_sound_is_batched_with_time_in_a_dict_that_was_made_anew(heard):
    samples = list(fs.ClipDataset(heard, 12, fps=25, fields=["audio"]))
    for length in (None, 10):
        cards.assert_same(
            fs.collate(map(dict, samples), length=length), fs.collate(samples, length=length)
        )


def test_sound_that_is_said_to_run_with_time_is_batched_as_ever(heard):
    samples = list(fs.ClipDataset(heard, 4, fields=["audio"]))
    said = fs.collate(samples, length=2, kinds={"audio": "time"})
    cards.assert_same(said, fs.collate(samples, length=2))


def test_rows_that_only_fill_a_batch_have_no_audio_length(heard):
    fields = fs.DataIter(fs.ClipDataset(heard[:1], 4, fields=["audio"]), 2).next().fields
    assert fields["audio_length"].tolist() == [2560, 0]


@pytest.fixture(scope="module")
def with_a_still(tmp_path_factory):
    """Ten frames a second, but for one that stays from 1 to 4 s. The sound's level is its time."""
    folder = tmp_path_factory.mktemp("still")
    (np.arange(6 * RATE) / RATE / 8).astype("<f4").tofile(folder / "ramp")
    cards.ffmpeg(
        "-f lavfi -i color=gray:16x16:r=10:d=6",
        f"-f f32le -ar {RATE} -i",
        folder / "ramp",
        "-vf select=not(between(n\\,11\\,39)) -fps_mode passthrough -c:v ffv1 -c:a pcm_s16le",
        folder / "a.mkv",
    )
    return folder / "a.mkv"


@pytest.mark.parametrize(
    ("built", "read"), [({}, {"fps": 5}), ({"fps": 5}, {}), ({"fps": 10}, {"fps": 5})]
)
def test_sound_starts_at_the_tick_while_a_frame_stays_on_screen(built, read, with_a_still, out):
    store = cards.build(with_a_still, out, audio=RATE, **built)
    clips = fs.ClipDataset(store, 2, sampling="sliding", fields=["audio"], **read)
    starts = [8 * clip["audio"][0, 0].item() for clip in clips]
    assert starts == pytest.approx(np.arange(15) * 0.4, abs=0.002)
