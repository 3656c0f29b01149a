"""Whole kinds of awkward video, across containers and in combination."""

import os
import shutil
import struct

import av
import numpy as np
import pytest

import cards
import framestore as fs
from cards import H264
from sources.stored import HEVC, assert_cards, joined, stored

ENCODINGS = {
    "mp4": H264,
    "mov": "-c:v prores_ks",
    "mkv": H264,
    "webm": "-c:v libvpx -b:v 1M -auto-alt-ref 0",
    "avi": "-c:v mpeg4 -q 2 -bf 2",
    "h264.avi": H264,
    "mjpeg.avi": "-c:v mjpeg -q 2",
    "mpg": "-c:v mpeg2video -q 2 -bf 2",
    "ts": H264,
    "m2ts": H264,
    "flv": H264,
    "wmv": "-c:v wmv2 -q 2",
    "ogv": "-c:v libtheora -q 9",
    "ivf": "-c:v libvpx -b:v 1M -auto-alt-ref 0",
    "3gp": "-c:v mpeg4 -q 2",
    "h264": H264,
    "y4m": "-pix_fmt yuv420p",
    "frag.mp4": f"{H264} -movflags frag_keyframe+empty_moov",
    "hevc.mkv": HEVC,
}
WEAVE = "-c:v libx264 -crf 8 -flags +ildct+ilme -pix_fmt yuv420p"


@pytest.mark.parametrize("ending", ENCODINGS)
def test_every_container_gives_each_frame_once_at_its_time(ending, tmp_path):
    video = stored(cards.video(tmp_path / f"v.{ending}", 30, ENCODINGS[ending], rate=25))
    assert_cards(video, range(30))
    np.testing.assert_allclose(video.times, np.arange(30) / 25, atol=0.001)
    assert video.fps == pytest.approx(25)


@pytest.mark.parametrize("ending", ["mp4", "mkv", "ts", "avi", "flv", "mpg", "wmv"])
def test_sound_that_starts_first_and_ends_last_changes_nothing(ending, tmp_path):
    silent = cards.video(tmp_path / "silent.mkv", rate=25)
    path = tmp_path / f"v.{ending}"
    cards.ffmpeg(
        "-f lavfi -i sine=d=3 -itsoffset 0.4 -i",
        silent,
        ENCODINGS[ending],
        "-fps_mode passthrough",
        path,
    )
    video = stored(path)
    assert_cards(video, range(20))
    np.testing.assert_allclose(np.diff(video.times)[2:], 0.04, atol=0.001)


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring_combine_with_wide_pixels(turns, mirrored, ending, tmp_path):
    shown = np.array([cards.card(n) for n in range(4)])
    coded = np.rot90(shown[:, :, ::-1] if mirrored else shown, -turns, (1, 2))[:, :, ::2]
    plain = cards.encode(tmp_path / "plain.mp4", coded, f"{H264} -vf setsar=2")
    path = tmp_path / f"v.{ending}"
    matrix = f"-display_rotation {90 * turns} {'-display_hflip' * mirrored}"
    cards.ffmpeg(matrix, "-i", plain, "-c copy", path)
    assert_cards(stored(path), range(4))
    assert_cards(stored(path, size=32), range(4), (48, 32))


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi"])
def test_the_containers_pixel_shape_overrides_the_bitstreams(ending, tmp_path):
    narrow = cards.video(tmp_path / "narrow.mp4", 4, f"{H264} -bf 0 -vf setsar=1", size=(48, 64))
    cards.ffmpeg("-i", narrow, "-c copy -aspect 3:2", path := tmp_path / f"v.{ending}")
    assert_cards(stored(path), range(4))


def woven(first, count, size=(96, 64), top_first=True):
    frames = np.array([cards.card(first + n, *size) for n in range(count + 1)])
    weave = frames[:-1].copy()
    weave[:, top_first::2] = frames[1:, top_first::2]
    return weave


def assert_no_comb(video):
    band = video[:][:, 28:36, :, 1].astype(int)
    assert np.abs(np.diff(band, axis=1)).mean() < 6


@pytest.mark.parametrize("ending", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("order", ["tff", "bff"])
def test_interlaced_video_shows_its_first_fields(order, ending, tmp_path):
    frames = woven(0, 12, top_first=order == "tff")
    video = stored(cards.encode(tmp_path / f"v.{ending}", frames, f"{WEAVE} -vf setfield={order}"))
    assert_cards(video, range(12))
    assert_no_comb(video)


def test_a_dvd_that_turns_interlaced_midway_is_deinterlaced_in_any_container(tmp_path):
    mpeg2 = "-c:v mpeg2video -q 2"
    still = cards.video(tmp_path / "0.m2v", 6, mpeg2, rate=25)
    weave = f"{mpeg2} -flags +ildct+ilme -vf setfield=tff"
    moving = cards.encode(tmp_path / "1.m2v", woven(6, 6), weave, rate=25)
    both = joined(tmp_path / "both.m2v", still, moving)
    cards.ffmpeg("-fflags +genpts -i", both, "-c copy", path := tmp_path / "v.mkv")
    video = stored(path)
    assert_cards(video, range(12))
    assert_no_comb(video)


def test_deinterlacing_comes_before_rotation(tmp_path):
    frames = np.array([np.rot90(cards.card(n), -1) for n in range(13)])
    weave = frames[:-1].copy()
    weave[:, 1::2] = frames[1:, 1::2]
    plain = cards.encode(tmp_path / "plain.mp4", weave, f"{WEAVE} -vf setfield=tff")
    cards.ffmpeg("-display_rotation 90 -i", plain, "-c copy", path := tmp_path / "v.mp4")
    video = stored(path)
    assert_cards(video, range(12))
    assert np.abs(np.diff(video[:][:, 32, 4:12, 1].astype(int))).mean() < 6


@pytest.mark.parametrize("fps", [None, 5])
@pytest.mark.parametrize("interlaced", [False, True])
def test_a_change_of_size_and_shape_midway_loses_no_frame(interlaced, fps, tmp_path):
    parts = []
    for first, size in ((0, (96, 64)), (10, (128, 128))):
        frames = (
            woven(first, 10, size)
            if interlaced
            else [cards.card(first + n, *size) for n in range(10)]
        )
        options = f"{WEAVE} -vf setfield=tff" if interlaced else H264
        parts.append(cards.encode(tmp_path / f"{first}.h264", frames, f"{options} -bf 0"))
    path = tmp_path / "v.ts"
    cards.ffmpeg("-r 10 -i", joined(tmp_path / "both.h264", *parts), "-c copy", path)
    video = stored(path, fps=fps)
    assert_cards(video, range(0, 20, 2 if fps else 1))


def test_joined_streams_whose_clock_starts_again_keep_moving_forward(tmp_path):
    parts = [cards.video(tmp_path / f"{n}.ts", 15, f"{H264} -bf 0", first=n) for n in (0, 15)]
    video = stored(joined(tmp_path / "v.ts", *parts))
    assert_cards(video, range(30))
    np.testing.assert_allclose(video.times, np.arange(30) / 10, atol=0.001)


def test_frames_with_one_timestamp_are_all_kept(tmp_path):
    plain = cards.video(tmp_path / "plain.mkv", 8, f"{H264} -bf 0")
    cards.ffmpeg("-i", plain, "-c copy -bsf:v setts=ts=200*floor(N/2)", path := tmp_path / "v.mkv")
    video = stored(path)
    assert_cards(video, range(8))
    assert video.times.tolist() == [0, 0, 0.2, 0.2, 0.4, 0.4, 0.6, 0.6]
    assert cards.numbers(stored(path, fps=5)[:]) == [1, 3, 5, 7]


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("ts", f"{H264} -x264-params scenecut=0:repeat-headers=1"),
        ("mkv", f"{H264} -x264-params scenecut=0"),
        ("ts", "-c:v mpeg2video -q 2 -sc_threshold 1000000000"),
        ("mkv", "-c:v mpeg4 -q 2 -sc_threshold 1000000000"),
        ("webm", "-c:v libvpx-vp9 -b:v 1M -keyint_min 10"),
    ],
)
def test_a_start_before_the_first_keyframe_draws_no_warning(ending, options, tmp_path):
    whole = cards.video(tmp_path / f"whole.{ending}", 30, f"{options} -g 10 -bf 0", rate=25)
    path = tmp_path / f"v.{ending}"
    cards.ffmpeg("-i", whole, "-c copy -copyinkf -bsf:v noise=drop=lt(n\\,4)", path)
    video = stored(path)
    assert_cards(video, range(10, 30))
    assert video.times[0] == 0


@pytest.mark.parametrize(
    ("fps", "shown"),
    [
        (5, [0, 2, 4, 6, 8]),
        (3, [0, 3, 6]),
        (10, range(10)),
        (20, np.repeat(range(10), 2)),
        (0.1, [0]),
    ],
)
def test_fps_takes_the_frame_on_screen_at_each_tick(fps, shown, tmp_path):
    video = stored(cards.video(tmp_path / "v.mp4", 10), fps=fps)
    assert cards.numbers(video[:]) == video.source_frames.tolist() == list(shown)
    np.testing.assert_allclose(video.times, np.array(shown) / 10)
    assert video.fps == fps


def test_fps_holds_a_frame_through_a_freeze(tmp_path):
    path = shutil.copy(cards.ROOT / "tests/sources/cases/variable_rate.mp4", tmp_path / "v.mp4")
    assert cards.numbers(stored(path, fps=2)[:]) == [0, 8, 9, 9, 14, 19]


def test_times_rounded_to_milliseconds_do_not_disturb_fps(tmp_path):
    video = stored(cards.video(tmp_path / "v.mkv", 59, rate=30), fps=30)
    assert cards.numbers(video[:]) == list(range(59))


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("pixels", ["yuv420p", "yuv422p10le", "yuv444p"])
@pytest.mark.parametrize("matrix", ["smpte170m", "bt709", "bt2020nc"])
def test_colours_are_true_for_each_matrix_range_and_depth(matrix, pixels, levels, tmp_path):
    convert = (
        f"-vf scale=out_color_matrix={matrix}:out_range={levels}:flags=accurate_rnd,format={pixels}"
    )
    path = cards.video(tmp_path / "v.mkv", 2, f"{convert} -c:v ffv1")
    assert_cards(stored(path), range(2), tolerance=2)
    assert_cards(stored(path, size=33), range(2), (50, 33), tolerance=3)


@pytest.mark.parametrize("ending", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_is_tone_mapped_back_to_the_cards_colours(curve, ending, tmp_path):
    to_hdr = (
        "-vf format=gbrpf32le,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:npl=203:agamma=0:"
        f"t={curve}:p=bt2020:m=bt2020nc:r=tv,format=yuv420p10le"
    )
    path = cards.video(tmp_path / f"v.{ending}", 3, f"{to_hdr} -c:v libx264 -crf 8")
    assert_cards(stored(path), range(3), tolerance=20)
    assert_cards(stored(path, size="51x33", fit="stretch"), range(3), (51, 33), tolerance=20)


def test_the_default_stream_is_taken_even_if_it_is_the_second(tmp_path):
    one, two = cards.video(tmp_path / "1.mkv", 5), cards.video(tmp_path / "2.mkv", 6, first=30)
    streams = "-map 0 -map 1 -c copy -disposition:v:0 0 -disposition:v:1 default"
    cards.ffmpeg("-i", one, "-i", two, streams, path := tmp_path / "v.mkv")
    assert_cards(stored(path), range(30, 36))


def test_sound_with_cover_art_has_no_video_stream(tmp_path, out):
    cover = cards.video(tmp_path / "cover.png", 1, "")
    options = "-map 0 -map 1 -c:v copy -disposition:v attached_pic"
    cards.ffmpeg("-f lavfi -i sine=d=1 -i", cover, options, path := tmp_path / "v.mp4")
    with pytest.raises(fs.FrameStoreError, match="no video stream"):
        fs.build(path, out)


@pytest.mark.parametrize(
    "ending",
    [
        "mp4",
        "frag.mp4",
        "mkv",
        "webm",
        "avi",
        "mjpeg.avi",
        "ts",
        "m2ts",
        "flv",
        "wmv",
        "mpg",
        "ogv",
        "ivf",
    ],
)
def test_a_cut_file_is_stored_as_far_as_it_goes_with_a_warning(ending, tmp_path, out):
    options = f"{ENCODINGS[ending]} -g 1 {'-movflags faststart' * (ending == 'mp4')}"
    path = cards.video(tmp_path / f"v.{ending}", 60, options, rate=25)
    os.truncate(path, path.stat().st_size * 2 // 3 + 1)
    [warning] = fs.build(path, out, size="native", quiet=True).warnings
    assert "truncated" in warning["reason"]
    found = cards.numbers(fs.FrameStore(out)[0][:-1])
    assert 20 < len(found) < 50
    assert found == list(range(len(found)))


@pytest.mark.parametrize("ending", ["flv", "ogv", "mkv", "avi"])
def test_a_cut_is_noticed_when_it_falls_in_the_sound(ending, tmp_path, out):
    silent, path = cards.video(tmp_path / "silent.mkv", 40), tmp_path / f"v.{ending}"
    cards.ffmpeg("-f lavfi -i anoisesrc=d=4:r=44100 -i", silent, ENCODINGS[ending], path)
    assert len(stored(path)) == 40
    os.truncate(path, path.stat().st_size * 3 // 4)
    [warning] = fs.build(path, out, size="native", quiet=True).warnings
    assert "truncated" in warning["reason"]


def test_one_stray_timestamp_does_not_shift_the_rest(tmp_path):
    path = tmp_path / "v.mkv"
    cards.video(path, 8, "-c:v mjpeg -q 2 -cluster_time_limit 99999")
    data = path.read_bytes()
    block = b"\x81" + (300).to_bytes(2) + b"\x80"  # Track 1, at 300 ms, a keyframe.
    assert data.count(block) == 1
    path.write_bytes(data.replace(block, b"\x81" + (30_000).to_bytes(2) + b"\x80"))
    np.testing.assert_allclose(stored(path).times, np.arange(8) / 10)


def test_a_containers_crop_is_not_applied_and_stretches_nothing(tmp_path):
    data = bytearray(cards.video(path := tmp_path / "v.mov", 3).read_bytes())
    index = data.rfind(b"moov")
    for name in b"moov trak mdia minf stbl stsd avc1".split():
        at = data.find(name, index) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + 40).to_bytes(4)
    at = data.find(b"avcC", index) - 4
    data[at:at] = struct.pack(">I4s8i", 40, b"clap", 48, 1, 64, 1, 0, 1, 0, 1)
    path.write_bytes(data)
    assert_cards(stored(path), range(3))


@pytest.mark.parametrize("ending", ["mkv", "mov"])
def test_a_thumbnail_that_is_not_marked_as_one_is_passed_over(ending, tmp_path):
    small = cards.video(tmp_path / "1.mkv", 1, "-c:v mjpeg", size=(48, 32))
    real, path = cards.video(tmp_path / "2.mkv", 6), tmp_path / f"v.{ending}"
    cards.ffmpeg("-i", small, "-i", real, "-map 0 -map 1 -c copy", path)
    assert_cards(stored(path), range(6))


@pytest.mark.parametrize("sized", [True, False])
def test_an_mp4_cut_between_two_frames_is_truncated_too(sized, tmp_path, out):
    path = cards.video(tmp_path / "v.mp4", 20, f"{H264} -bf 0 -movflags faststart")
    with av.open(str(path)) as container:
        end = [packet.pos for packet in container.demux()][12]
    data = path.read_bytes()[:end]
    at = data.index(b"mdat")  # A length of 0 means that the box runs to the end of the file.
    path.write_bytes(data if sized else data[: at - 4] + bytes(4) + data[at:])
    report = fs.build(path, out, size="native", quiet=True)
    assert (report.frames, report.warnings[0]["reason"][:9]) == (12, "truncated")


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"size": 256}, (455, 256)),
        ({"size": "9"}, (16, 9)),
        ({"size": "100x100", "fit": "stretch"}, (100, 100)),
    ],
)
def test_sizes_follow_the_displayed_picture(options, size, tmp_path):
    video = stored(cards.video(tmp_path / "v.mp4", 2, size=(160, 90)), **options)
    assert video.shape == (2, size[1], size[0], 3)


def test_the_long_side_rounds_halves_up(tmp_path):
    assert stored(cards.video(tmp_path / "v.mp4", 1), size=35).shape == (1, 35, 53, 3)


def test_fit_crops_the_centre_or_pads_with_black(tmp_path):
    path = cards.video(tmp_path / "v.mkv", 1, "-c:v ffv1 -pix_fmt gbrp", first=21)
    assert np.array_equal(stored(path, size="33x64")[0], cards.card(21)[:, 31:64])
    padded = np.pad(cards.card(21), ((3, 4), (0, 0), (0, 0)))
    assert np.array_equal(stored(path, size="96x71", fit="pad")[0], padded)


def test_any_name_is_only_a_name(tmp_path, out):
    plain = cards.video(tmp_path / "plain.mp4", 3)
    names = ["-i.mp4", "http:x.mp4", "concat:a|b.mp4", "a'b\"c;[d],\\e.MP4", "\x1b[31m\n.mp4"]
    names += [
        "%03d*?.mp4",
        "猫 é.mp4",
        "$(x) `y`.mp4",
        "x" * 250 + ".mp4",
        os.fsdecode(b"\xe9.mp4"),
    ]
    (tmp_path / "-source").mkdir()
    for name in names:
        shutil.copy(plain, tmp_path / "-source" / name)
    store = cards.build(tmp_path / "-source", out, strict=True)
    assert len(store) == len(names)
    assert all(cards.numbers(store[name][:]) == [0, 1, 2] for name in names)
    assert store[names[-1]].key == "\\xe9.mp4"
