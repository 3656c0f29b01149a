import gc
import json
import os
import tracemalloc

import numpy as np
import pytest

import cards
import framestore as fs
import sounds
from sounds import RATE, assert_in_step, flashing

X264 = "-c:v libx264 -preset veryfast -g 20"
LATE = sounds.clicks(2.7, [0.1, 1.1, 2.1])
EARLY = sounds.clicks(3.4, [0.8, 1.8, 2.8])
GAP = "-af aselect='not(between(t,0.6,1.1))'"


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound") / "videos"
    spare = folder.with_name("spare")
    for name, options in {
        "aac.mp4": f"{X264} -c:a aac",
        "aac.mkv": f"{X264} -c:a aac",
        "aac.ts": f"{X264} -c:a aac",
        "aac.flv": f"{X264} -c:a aac",
        "mp3.mp4": f"{X264} -c:a libmp3lame -ar 44100",
        "opus.webm": "-c:v libvpx -c:a libopus",
        "vorbis.webm": "-c:v libvpx -c:a libvorbis",
        "pcm.avi": "-c:v mjpeg -c:a pcm_s16le",
        "b_frames.avi": f"{X264} -c:a pcm_s16le",
        "pcm.mov": f"{X264} -c:a pcm_s24le -ar 96000",
        "mp2.mpg": "-c:v mpeg2video -bf 2 -c:a mp2",
        "surround.mp4": f"{X264} -c:a ac3 -ac 6",
        "eight.mkv": f"{X264} -c:a flac -ac 8",
        "gap.mkv": f"{X264} {GAP} -c:a pcm_s16le",
        "gap.mp4": f"{X264} {GAP} -c:a aac",
        "gap.ts": f"{X264} {GAP} -c:a mp2",
        "second_is_default.mkv": f"{X264} -map 0 -map 1 -map 1 -c:a flac -filter:a:0 volume=0 "
        "-disposition:a:0 0 -disposition:a:1 default",
    }.items():
        flashing(folder / name, options)
    for kind in ("mp4", "mkv", "ts"):
        options = f"{X264} -c:a aac -fps_mode passthrough"
        flashing(folder / f"late_sound.{kind}", options, sound="-itsoffset 0.3", samples=LATE)
        flashing(folder / f"late_picture.{kind}", f"{options} -vf setpts=PTS+0.4/TB", samples=EARLY)
    flashing(folder / "ntsc.mp4", f"{X264} -c:a aac", rate=30000 / 1001, hertz=44_100)
    cards.ffmpeg("-ss 0.2 -i", folder / "aac.mp4", "-c copy", folder / "edit_list.mp4")
    for start, name in [(0.21, "between_frames.mp4"), (0.01, "after_the_keyframe.mov")]:
        cards.ffmpeg(f"-ss {start} -i", folder / "aac.mp4", "-c copy", folder / name)
    late = flashing(spare / "late.mp4", f"{X264} -c:a aac", 100, [35, 60, 85])
    cards.ffmpeg("-ss 1.01 -i", late, "-c copy", folder / "in_the_second_group.mp4")
    ones = [
        flashing(spare / f"{n}.ts", f"{X264} -c:a aac {options}", 25, [10])
        for n, options in enumerate(["", "-ar 32000 -ac 2", "-ac 6 -output_ts_offset 500"])
    ]
    joined(folder / "joined.ts", *ones)
    whole = flashing(
        spare / "whole.ts", "-c:v mpeg2video -bf 2 -g 25 -c:a mp2", 100, [35, 60, 85]
    ).read_bytes()
    (folder / "begins_midway.ts").write_bytes(whole[len(whole) // 188 // 8 * 188 :])
    cards.video(folder / "silent.mp4")
    return folder


def test_sound_is_in_step_with_the_picture(ordinary, out):
    store = cards.build(ordinary, out, audio=RATE)
    assert len(store) == len(list(ordinary.iterdir())) and store["silent.mp4"].audio.shape == (1, 0)
    for video, row in zip(store, store.table.to_pylist()):
        if video.key != "silent.mp4":
            assert video.audio.shape == (1, round(row["duration"] * RATE)), video.key
            assert "sound" not in (row["warning"] or ""), video.key
            assert_in_step(video)


def test_sound_changes_no_pixel_and_keeps_step_under_fps(ordinary, tmp_path):
    common = {"include": ["late_*.mp4", "edit_list.mp4"], "fps": 50}
    store = cards.build(ordinary, tmp_path / "with", audio=RATE, **common)
    assert cards.contents(store) == cards.contents(cards.build(ordinary, tmp_path / "no", **common))
    for video in store:
        assert_in_step(video)


def test_channels_are_kept_apart_or_mixed(tmp_path):
    left, right = sounds.clicks(3, [0.4]), sounds.clicks(3, [1.4])
    flashing(tmp_path / "v/a.mkv", f"{X264} -c:a flac", samples=np.stack([left, right], 1))
    [stereo] = cards.build(tmp_path / "v", tmp_path / "2", audio=RATE, audio_channels=2)
    [mono] = cards.build(tmp_path / "v", tmp_path / "1", audio=RATE)
    assert (sounds.heard(stereo.audio), sounds.heard(stereo.audio[1:])) == ([0.4], [1.4])
    np.testing.assert_allclose(mono.audio[0], stereo.audio.mean(0), atol=1e-3)
    assert stereo.audio.max() == pytest.approx(0.8, abs=0.01)
    [eight] = cards.build(tmp_path / "v", tmp_path / "8", audio=RATE, audio_channels=8)
    assert np.array_equal(eight.audio[:2], stereo.audio) and not eight.audio[2:].any()


def pitches(count):
    return 400 + 150 * np.arange(count)


def tones(count):
    """Three seconds in which each channel is a tone of its own."""
    return 0.2 * np.sin(np.outer(np.arange(3 * 48_000) / 48_000, 2 * np.pi * pitches(count)))


def levels(audio, count):
    """(channels, count): how loud each of the tones is in each channel."""
    spectrum = np.abs(np.fft.rfft(audio[:, RATE : 2 * RATE])) * 2 / RATE
    return spectrum[:, pitches(count)]


@pytest.mark.parametrize(("layout", "count"), [("3.0", 3), ("quad", 4), ("6.0", 6), ("7.0", 7)])
def test_channels_that_number_what_was_asked_are_not_mixed(layout, count, tmp_path):
    options = f"{X264} -af channelmap={'|'.join(map(str, range(count)))}:{layout} -c:a flac"
    path = flashing(tmp_path / "v/a.mkv", options, samples=tones(count))
    [video] = cards.build(path, tmp_path / "store", audio=RATE, audio_channels=count)
    np.testing.assert_allclose(levels(video.audio, count), 0.2 * np.eye(count), atol=0.005)


def test_ambisonic_sound_is_kept_whole_or_gives_its_first_channel(tmp_path):
    options = f"{X264} -c:a libopus -b:a 400k -mapping_family 2"
    path = flashing(tmp_path / "v/a.mkv", options, samples=tones(4))
    [whole] = cards.build(path, tmp_path / "4", audio=RATE, audio_channels=4)
    [mono] = cards.build(path, tmp_path / "1", audio=RATE)
    np.testing.assert_allclose(levels(whole.audio, 4), 0.2 * np.eye(4), atol=0.02)
    np.testing.assert_allclose(levels(mono.audio, 4), [[0.2, 0, 0, 0]], atol=0.02)


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_a_long_still_keeps_sound_in_step_under_fps(ending, tmp_path):
    still = "-vf select='not(between(n,11,110))' -fps_mode passthrough"
    path = flashing(tmp_path / f"v/a.{ending}", f"{X264} {still} -c:a flac", 150, [5, 120, 140])
    [video] = cards.build(path, tmp_path / "store", audio=RATE, fps=5)
    assert (len(video), video.audio.shape) == (30, (1, 6 * RATE))
    flashes = sounds.seen(video[:], np.arange(30) / 5)
    assert flashes == [0.2, 4.8, 5.6] and sounds.heard(video.audio) == pytest.approx(flashes)


def test_timestamps_that_only_jitter_do_not_cut_the_sound(tmp_path):
    tone = np.sin(np.arange(3 * RATE) / 9) / 2
    jitter = "-bsf:a setts=ts=TS+3*sin(N*2)/1000/TB -c:a pcm_s16le -af asetnsamples=333"
    flashing(tmp_path / "v/a.mkv", f"{X264} {jitter}", samples=tone, hertz=RATE)
    [video] = cards.build(tmp_path / "v", tmp_path / "store", audio=RATE)
    # The very last timestamps have no later ones to outvote them.
    np.testing.assert_allclose(video.audio[0, :-999], tone[:-999], atol=1e-4)


def test_a_damaged_or_unknown_track_costs_only_a_warning(tmp_path):
    folder = tmp_path / "videos"
    flashing(folder / "damaged.mp4", f"{X264} -c:a aac -bsf:a noise=amount='between(n,25,45)'")
    whole = flashing(folder / "unknown.mkv", f"{X264} -c:a flac").read_bytes()
    (folder / "unknown.mkv").write_bytes(whole.replace(b"A_FLAC", b"A_NOPE"))
    store = cards.build(folder, tmp_path / "store", audio=RATE)
    damaged, unknown = store.table["warning"].to_pylist()
    assert "damaged sound" in damaged and "its codec is unknown" in unknown
    assert [len(video) for video in store] == [75, 75] and not store[1].audio.size
    assert sounds.heard(store[0].audio[:, RATE * 6 // 5 :]) == pytest.approx([0.2, 1.2], abs=0.001)


def test_memory_does_not_grow_with_the_sound(tmp_path):
    (tmp_path / "v").mkdir()
    inputs = "-f lavfi -i color=s=16x16:r=0.1:d=1200 -f lavfi -i sine=r=8000:d=600"
    cards.ffmpeg(inputs, "-c:v mjpeg -c:a flac", tmp_path / "v/long.mkv")
    cards.build(cards.video(tmp_path / "a.mp4"), tmp_path / "imports", audio=RATE)
    tracemalloc.start()
    store = cards.build(tmp_path / "v", tmp_path / "store", audio=RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert store.table["audio_samples"][0].as_py() == 1200 * RATE and peak < 1200 * RATE * 2 / 10


def test_a_build_leaves_no_threads_for_a_forked_worker_to_collect(ordinary, out):
    gc.collect()
    gc.disable()
    try:
        cards.build(ordinary / "aac.mp4", out, audio=RATE, codec="jpeg")
        threads = len(os.listdir("/proc/self/task"))
    finally:
        gc.enable()
    gc.collect()
    assert len(os.listdir("/proc/self/task")) >= threads


def test_verify_covers_sound_and_inspect_shows_it(ordinary, out):
    cards.build(ordinary, out, audio=RATE, include=["aac.mp4", "silent.mp4"])
    assert "16,000 Hz, 1 channel: 3.0 s in 1 video" in cards.run("inspect", out).stdout
    shown = json.loads(cards.run("inspect", out, "--json").stdout)["audio"]
    assert shown == {"rate": RATE, "channels": 1, "videos": 1, "duration": 3}
    assert cards.run("verify", out).returncode == 0
    cards.flip(max(out.glob("shards/*/audio/c.*"), key=lambda path: path.stat().st_size), 999)
    verified = cards.run("verify", out)
    assert verified.returncode == 1 and "aac.mp4" in verified.stdout + verified.stderr


@pytest.mark.parametrize("count", [9, 12, 16])
def test_many_channels_with_no_layout_are_all_heard(count, tmp_path):
    sound = "-f f32le -ar 48000 -guess_layout_max 0", f"-ac {count} -i -"
    time = np.arange(48000) / 48000
    samples = 0.5 * np.sin(2 * np.pi * np.outer(time, 500 + 200 * np.arange(count)))
    picture = cards.video(tmp_path / "silent.mp4", 10)
    path, data = tmp_path / "a.mov", samples.astype("<f4").tobytes()
    cards.ffmpeg("-i", picture, *sound, "-c:v copy -c:a pcm_s16le", path, data=data)
    [video] = cards.build(path, tmp_path / "store", audio=RATE)
    spectrum = np.abs(np.fft.rfft(video.audio[0])) * 2 / RATE
    np.testing.assert_allclose(spectrum[500::200][:count], 0.5 / count, rtol=0.1)


@pytest.mark.parametrize("first", [20, 40])
def test_a_segment_that_begins_in_a_still_keeps_its_time_under_fps(first, tmp_path):
    still = "-vf select='not(between(n,25,124))' -fps_mode passthrough"  # From 1 s to 5 s.
    path = flashing(tmp_path / "v/a.mkv", f"{X264} {still} -c:a flac", 200, [140])
    store = cards.build(path, tmp_path / "store", audio=RATE, fps=10)
    part = store.segments(["a.mkv"], [first], [first + 20])
    copy = cards.build(part, tmp_path / "copy")
    assert copy[0].times[-1] <= 1.9
    for each in part, copy:
        assert each.table["duration"].to_pylist() == [2]
        assert each[0].audio.shape == (1, 2 * RATE)
        frames = fs.VideoDataset(each, fps=5)[0]["frames"]
        np.testing.assert_array_equal(frames, part[0][::2])
    assert part[0].frame_at(first / 10 + 1.9) == 19
