"""Finding the pictures in a file: its track, its start and its wrapping, or why there are none."""

from uuid import UUID

import numpy as np
import pytest

import cards
import framestore as fs
from cards import H264
from framestore.errors import BadVideoError
from framestore.format.manifest import Settings
from framestore.sources.file import InputFile
from framestore.sources.video.decode import Decoder
from framestore.sources.video.ffmpeg_log import FfmpegLog
from framestore.sources.video.probe import probe
from sources.stored import HEVC, assert_cards, joined, stored, warned

REFRESH = "intra-refresh=1:keyint=10:scenecut=0:bframes=0:repeat-headers=1"


def muxed(path, tracks, options=""):
    inputs = [word for track in tracks for word in ("-i", track)]
    maps = " ".join(f"-map {n}" for n in range(len(tracks)))
    cards.ffmpeg(*inputs, f"{maps} -c copy {options}", path)
    return path


def copied(whole, path, bsf):
    cards.ffmpeg("-i", whole, f"-c copy -copyinkf -bsf:v {bsf}", path)
    return path


@pytest.mark.parametrize("ending", ["mkv", "mp4"])
def test_of_several_default_tracks_the_largest_is_taken(ending, tmp_path):
    sizes = [(48, 32), (96, 64), (192, 128)]
    tracks = [
        cards.video(tmp_path / f"{n}.mkv", 3, first=9 * n, size=s) for n, s in enumerate(sizes)
    ]
    flags = "-disposition:0 default -disposition:1 default -disposition:2 0"
    assert_cards(stored(muxed(tmp_path / f"v.{ending}", tracks, flags)), range(9, 12))


@pytest.mark.parametrize(
    ("ending", "depth", "colour", "names"),
    [
        ("mkv", "-c:v ffv1 -pix_fmt gray16le", "-c:v mjpeg -q 2", ""),
        ("mov", "-c:v png -pix_fmt gray16be", H264, ""),
        ("avi", "-c:v ffv1 -pix_fmt gray", "-c:v mjpeg -q 2", ""),
        ("mkv", H264, H264, "-metadata:s:0 title=Infrared"),
    ],
)
def test_colour_comes_before_a_larger_depth_track(ending, depth, colour, names, tmp_path):
    tracks = [
        cards.video(tmp_path / "depth.mkv", 3, depth, first=30, size=(128, 128)),
        cards.video(tmp_path / "colour.mkv", 3, colour),
    ]
    assert_cards(stored(muxed(tmp_path / f"v.{ending}", tracks, names)), range(3))


def test_grey_video_comes_before_a_thumbnail_in_colour(tmp_path):
    cover = cards.video(tmp_path / "cover.mkv", 1, "-c:v mjpeg", size=(48, 32))
    grey = cards.video(tmp_path / "grey.mkv", 3, "-c:v ffv1 -pix_fmt gray", first=5)
    assert cards.numbers(stored(muxed(tmp_path / "v.mkv", [cover, grey]))[:]) == [5, 6, 7]


@pytest.mark.parametrize("ending", ["ts", "mp4", "flv"])
def test_intra_refresh_starts_at_the_first_whole_picture(ending, tmp_path):
    whole = cards.video(tmp_path / "whole.mkv", 30, f"{H264} -x264-params {REFRESH}")
    video = stored(copied(whole, tmp_path / f"v.{ending}", "noise=drop=lt(n\\,3)"))
    assert_cards(video, range(14, 30))


@pytest.mark.parametrize(
    ("options", "bsf"),
    [
        (f"{H264} -x264-params {REFRESH}", ",filter_units=remove_types=6"),
        (f"{HEVC}:{REFRESH}:ctu=16:ref=1", ""),
    ],
)
def test_a_refresh_that_is_not_announced_is_stored_with_a_warning(options, bsf, tmp_path):
    whole = cards.video(tmp_path / "whole.mkv", 40, options)
    video, warning = warned(copied(whole, tmp_path / "v.mkv", f"noise=drop=lt(n\\,3){bsf}"))
    assert warning.startswith("no keyframe") and len(video) == 37
    assert_cards(video[-10:], range(30, 40))


@pytest.mark.parametrize("picture", ["png", "jpg", "gif", "bmp", "webp"])
def test_segments_disguised_as_pictures_are_read(picture, tmp_path):
    header = cards.video(tmp_path / f"header.{picture}", 1, "", size=(48, 32))
    one, two = (cards.video(tmp_path / f"{n}.ts", 6, f"{H264} -bf 0", first=n) for n in (0, 6))
    assert_cards(stored(joined(tmp_path / "v.ts", header, one)), range(6))
    assert_cards(stored(joined(tmp_path / "v.mp4", header, one, header, two)), range(12))


@pytest.mark.parametrize(
    ("options", "size"),
    [("-f mjpeg", (96, 64)), ("-f mjpeg", (1920, 1080)), ("-f mpjpeg", (96, 64))],
)
def test_a_cameras_jpeg_stream_has_25_frames_a_second(options, size, tmp_path):
    video = stored(cards.video(tmp_path / "v.MJPG", 3, f"{options} -q 2", size=size))
    assert_cards(video, range(3), size)
    assert video.times.tolist() == [0, 0.04, 0.08]


def test_a_picture_with_a_videos_name_is_no_video(tmp_path):
    path = cards.video(tmp_path / "v.jpg", 1, "").rename(tmp_path / "v.mp4")
    with pytest.raises(BadVideoError, match="not a video"):
        probe(InputFile(str(path)))


def turned(path, options, message, first=0):
    """Cards that lie on their side, and H.264's `message` on each keyframe."""
    frames = [np.rot90(cards.card(first + n), -1) for n in range(12)]
    bsf = f"-bsf:v h264_metadata=display_orientation=insert:{message}"
    return cards.encode(path, frames, f"{H264} -g 4 {options} {bsf}")


@pytest.mark.parametrize(
    ("ending", "options"),
    [("mp4", ""), ("h264", ""), ("m2ts", ""), ("ts", "-flags +ildct -vf setfield=tff")],
)
def test_orientation_in_the_bitstream_loses_no_frame(ending, options, tmp_path):
    assert_cards(stored(turned(tmp_path / f"v.{ending}", options, "rotate=90")), range(12))


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_orientation_in_the_bitstream_keeps_the_first_field(order, tmp_path):
    shown = np.array([np.rot90(cards.card(n), -1) for n in range(13)])
    frames, second = shown[:-1].copy(), slice(order == "tff", None, 2)
    frames[:, second] = shown[1:, second]
    options = f"{H264} -g 4 -flags +ildct -vf setfield={order}"
    bsf = "-bsf:v h264_metadata=display_orientation=insert:rotate=90"
    assert_cards(stored(cards.encode(tmp_path / "v.ts", frames, f"{options} {bsf}")), range(12))


@pytest.mark.parametrize("ending", ["hevc", "ts"])
def test_hevc_gives_its_orientation_too(ending, tmp_path):
    frames = [np.rot90(cards.card(n), -1) for n in range(12)]
    plain = cards.encode(tmp_path / "plain.hevc", frames, f"{HEVC}:keyint=4:bframes=0:open-gop=0")
    message = bytes.fromhex("000001 4e01 2f03 080018 80")  # A quarter turn anticlockwise, to stay.
    keyframe = bytes.fromhex("000001 2801")
    plain.write_bytes(plain.read_bytes().replace(keyframe, message + keyframe))
    cards.ffmpeg("-i", plain, "-c copy", path := tmp_path / f"v.{ending}")
    assert_cards(stored(path), range(12))


def test_orientation_in_the_bitstream_combines_with_a_late_start(tmp_path):
    whole = turned(tmp_path / "whole.mkv", "-bf 0 -sc_threshold 0", "rotate=90")
    assert_cards(stored(copied(whole, tmp_path / "v.ts", "noise=drop=lt(n\\,2)")), range(4, 12))


def test_an_orientation_that_begins_midway_loses_no_frame(tmp_path, out):
    parts = cards.video(tmp_path / "0.ts", 6), turned(tmp_path / "1.ts", "", "rotate=90")
    report = fs.build(joined(tmp_path / "v.ts", *parts), out, size="native", quiet=True)
    assert (report.frames, report.warnings) == (18, [])


def common_encryption(folder, options):
    keys = f"-encryption_key {'12' * 16} -encryption_kid {'34' * 16}"
    return cards.video(folder / "v.mp4", 3, f"{options} -encryption_scheme cenc-aes-ctr {keys}")


def scrambled_ts(folder):
    data = bytearray((path := cards.video(folder / "v.ts")).read_bytes())
    for at in range(0, len(data), 188):
        if data[at + 1 : at + 3] in (b"\x41\x00", b"\x01\x00"):  # The video's PID.
            data[at + 3] |= 0x80
    path.write_bytes(data)
    return path


def protected_asf(folder):
    data = (path := cards.video(folder / "v.wmv", 3, "-c:v wmv2")).read_bytes()
    codec_list, drm = "86d15240-311d-11d0-a3a4-00a0c90348f6", "298ae614-2622-4c17-b935-dae07ee9289c"
    path.write_bytes(data.replace(UUID(codec_list).bytes_le, UUID(drm).bytes_le))
    return path


def protected_webm(folder):
    """The track's title gives its bytes to a ContentEncryption element with a key's id."""
    options = f"-c:v libvpx -metadata:s:0 title={'x' * 23}"
    data = (path := cards.video(folder / "v.webm", 3, options)).read_bytes()
    element = bytes.fromhex("6d8097 624094 50338101 50358d 47e18105 47e286") + b"key-id"
    path.write_bytes(data.replace(b"\x53\x6e\x97" + b"x" * 23, element))
    return path


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: common_encryption(folder, HEVC),
        lambda folder: common_encryption(folder, "-c:v mpeg4"),
        scrambled_ts,
        protected_asf,
        protected_webm,
    ],
)
def test_an_encrypted_file_is_reported_as_that(make, tmp_path):
    with pytest.raises(BadVideoError, match=r"^encrypted"):
        probe(InputFile(str(make(tmp_path))))


def test_a_refusal_gives_ffmpegs_cause_and_not_its_last_line(tmp_path, monkeypatch):
    impossible = "scale=96:64,format=gbrp,crop=999:999"
    monkeypatch.setattr("framestore.sources.video.command.filters", lambda *_: [impossible])
    path = str(cards.video(tmp_path / "v.mp4", 3))
    decoder = Decoder(
        "v.mp4", InputFile(path), probe(InputFile(path)), Settings("native"), 1, lambda: None
    )
    with pytest.raises(BadVideoError, match="could not decode it: Invalid too big"):
        list(decoder.frames())


def test_damage_that_ffmpeg_went_past_is_not_its_cause_for_giving_up():
    log = FfmpegLog("mov", "h264", frozenset())
    log.feed(b"[h264 @ 0x1] [error] no frame!\n[error] Error while decoding stream #0:0\n")
    assert log.cause == "no frame!"
    log.feed(b"[swscaler @ 0x2] [error] Unsupported input\n[error] Error while filtering\n")
    assert log.cause == "Unsupported input"


@pytest.mark.parametrize("flags", ["dash+global_sidx", "frag_keyframe", "frag_keyframe+empty_moov"])
def test_a_fragmented_mp4_is_measured_whole(flags, tmp_path):
    found = probe(
        InputFile(str(cards.video(tmp_path / "v.mp4", 40, f"{H264} -g 5 -movflags {flags}")))
    )
    assert (found.frames, found.seconds) == (40, pytest.approx(4, abs=0.21))
