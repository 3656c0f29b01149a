"""Colour tags that are rare, reserved or that change."""

import numpy as np
import pytest

import cards
from cards import H264
from sources.stored import HEVC, assert_cards, joined, stored, warned

CODECS = {"h264": H264, "hevc": HEVC}
LEVELS = np.array([0, 30, 90, 160, 225, 255])


def retagged(path, codec, tags):
    cards.ffmpeg(
        "-i", path, f"-c copy -bsf:v {codec}_metadata={tags}", new := path.with_stem("new")
    )
    return new


def from_planes(path, planes, pixels, tags, codec="-c:v ffv1"):
    """One frame of exactly these samples."""
    source = f"-f rawvideo -pix_fmt {pixels} -s {planes.shape[-1]}x{planes.shape[-2]} -i -"
    data = planes.round().astype("<u2" if pixels.endswith("le") else "u1").tobytes()
    cards.ffmpeg(source, f"-vf setparams={tags} {codec}", path, data=data)
    return path


@pytest.mark.parametrize(("codec", "ending"), [("h264", "ts"), ("hevc", "mkv")])
@pytest.mark.parametrize(
    ("primaries", "transfer", "matrix"), [(0, 0, 3), (3, 3, 14), (22, 10, 6), (99, 99, 99)]
)
def test_rare_and_reserved_tags_change_no_pixel(
    primaries, transfer, matrix, codec, ending, tmp_path
):
    plain = cards.video(tmp_path / f"v.{ending}", 2, CODECS[codec])
    tags = f"colour_primaries={primaries}:transfer_characteristics={transfer}"
    tagged = retagged(plain, codec, f"{tags}:matrix_coefficients={matrix}")
    assert np.array_equal(stored(tagged)[:], stored(plain)[:])


@pytest.mark.parametrize(
    ("ending", "options", "tag"),
    [
        ("mpg", "-c:v mpeg2video -q 2", "mpeg2_metadata=matrix_coefficients=3"),
        ("mp4", "-c:v libaom-av1 -cpu-used 8 -crf 9", "av1_metadata=matrix_coefficients=3"),
        ("webm", "-c:v libvpx-vp9 -crf 9", "vp9_metadata=color_space=6"),
    ],
)
def test_a_reserved_matrix_counts_as_none(ending, options, tag, tmp_path):
    options += f" -pix_fmt yuv420p -bsf:v {tag}"
    assert_cards(stored(cards.video(tmp_path / f"v.{ending}", 2, options, rate=25)), range(2))


@pytest.mark.parametrize("options", ["-c:v prores_ks", H264])
def test_a_reserved_matrix_in_the_container_counts_as_none(options, tmp_path):
    tags = "-vf setparams=colorspace=smpte170m:color_trc=bt709:color_primaries=bt709"
    bare = cards.video(tmp_path / "bare.mov", 2, f"{options} {tags * (options != H264)}")
    tags = "-colorspace smpte170m -color_trc bt709 -color_primaries bt709 -movflags write_colr"
    cards.ffmpeg("-i", bare, f"-c copy {tags}", path := tmp_path / "v.mov")
    data, tags = path.read_bytes(), b"nclc\0\1\0\1\0"
    assert tags + b"\6" in data
    # ProRes repeats them in each frame's header.
    path.write_bytes(data.replace(tags + b"\6", tags + b"\3").replace(b"\1\1\6", b"\1\1\3"))
    assert_cards(stored(path), range(2))


@pytest.mark.parametrize(
    ("matrix", "levels", "pixels", "codec"),
    [
        ("ycgco", "tv", "yuv420p", "-c:v ffv1"),
        ("ycgco", "pc", "yuv444p10le", "-c:v libx264 -crf 4"),
        ("2020_cl", "tv", "yuv420p10le", "-c:v ffv1"),
        ("chroma-derived-nc", "tv", "yuv420p", "-c:v libx264 -crf 4"),
    ],
)
def test_rare_matrices_give_true_colours(matrix, levels, pixels, codec, tmp_path):
    convert = f"-vf format=gbrp,zscale=tin=709:t=709:pin=2020:p=2020:m={matrix}:r={levels}:agamma=0"
    path = cards.video(tmp_path / "v.mkv", 2, f"{convert},format={pixels} {codec}")
    assert_cards(stored(path), range(2), tolerance=3)
    assert_cards(stored(path, size=33), range(2), (50, 33), tolerance=4)


def test_ictcp_is_tone_mapped_back_to_the_cards_colours(tmp_path):
    convert = (
        "-vf format=gbrpf32le,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:npl=203:agamma=0:"
        "t=smpte2084:p=bt2020:m=ictcp:r=tv,format=yuv420p10le"
    )
    assert_cards(stored(cards.video(tmp_path / "v.mkv", 2, f"{convert} -c:v ffv1")), range(2))


def test_hdr_is_known_by_the_header_of_a_prores_frame(tmp_path):
    convert = (
        "-vf format=gbrpf32le,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:npl=203:agamma=0:"
        "t=smpte2084:p=bt2020:m=bt2020nc:r=tv,format=yuv422p10le"
    )
    path = cards.video(tmp_path / "v.mov", 2, f"{convert} -c:v prores_ks")
    path.write_bytes(path.read_bytes().replace(b"colrnclc", b"freenclc"))
    assert_cards(stored(path), range(2), tolerance=20)


def test_a_matrix_that_ffmpeg_cannot_convert_draws_a_warning(tmp_path):
    path = retagged(cards.video(tmp_path / "v.mkv", 2), "h264", "matrix_coefficients=11")
    assert "wrong colours" in warned(path)[1]


@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize(
    ("depth", "ending", "codec"),
    [
        (8, "mkv", "-c:v ffv1"),
        (10, "ts", "-c:v libx265 -x265-params log-level=none:lossless=1"),
        (12, "mkv", "-c:v ffv1"),
        (10, "mp4", "-c:v libaom-av1 -cpu-used 8 -crf 0"),
    ],
)
def test_grey_spans_black_to_white_in_either_range(depth, ending, codec, levels, tmp_path):
    coded = LEVELS / 255 * (2**depth - 1)
    if levels == "tv":
        coded = (16 + LEVELS / 255 * 219) * 2 ** (depth - 8)
    plane, pixels = np.tile(coded.repeat(16), (64, 1)), "gray" if depth == 8 else f"gray{depth}le"
    path = from_planes(tmp_path / f"v.{ending}", plane, pixels, f"range={levels}", codec)
    assert np.abs(stored(path)[0][32, 8::16] - LEVELS[:, None]).max() <= 2


@pytest.mark.parametrize(
    ("codec", "ending", "ranges"),
    [
        ("h264", "ts", "pc untagged"),
        ("h264", "mp4", "pc tv pc"),
        ("h264", "mkv", "untagged pc untagged"),
        ("h264", "mp4", "untagged pc untagged"),
        ("h264", "h264", "tv pc"),
        ("hevc", "ts", "pc tv"),
        ("hevc", "mkv", "untagged pc untagged"),
    ],
)
def test_a_range_that_changes_midway_is_followed(codec, ending, ranges, tmp_path):
    parts = []
    for n, levels in enumerate(ranges.split()):
        tags = f"-vf scale=out_range={levels} -color_range {levels} -colorspace smpte170m"
        options = f"{CODECS[codec]} {tags * (levels != 'untagged')}"
        parts.append(cards.video(tmp_path / f"{n}.part.ts", 6, options, first=6 * n))
    path = tmp_path / f"v.{ending}"
    cards.ffmpeg("-i", joined(tmp_path / "all.ts", *parts), "-c copy", path)
    assert_cards(stored(path), range(6 * len(parts)), tolerance=4)


def test_hlg_keeps_its_highlights_apart(tmp_path):
    signal = np.array([0.75, 0.8, 0.85, 0.9, 0.95, 1])  # From reference white to the peak.
    planes = np.full((3, 32, 96), 512.0)
    planes[0] = (64 + 876 * signal).repeat(16)
    tags = "color_trc=arib-std-b67:color_primaries=bt2020:colorspace=bt2020nc:range=tv"
    video = stored(from_planes(tmp_path / "v.mkv", planes, "yuv444p10le", tags))
    levels = video[0][16, 8::16, 1].astype(int)
    assert levels[0] >= 220 and levels[-1] >= 253 and np.diff(levels).min() >= 4
