"""Folders of images as videos."""

import struct

import cv2
import numpy as np
import pytest

import cards
import framestore as fs
from framestore.sources.images.series import series
from framestore.sources.source import BadVideoError
from originals import image, images, named


def built(folder, out, **options):
    report = fs.build(folder, out, images=10, size="native", quiet=True, **options)
    return fs.FrameStore(out), report


def test_every_format_and_numbering_gives_the_frames_in_natural_order(tmp_path, out):
    names = ["{}.jpg", "img_{:05}.JPEG", "{:010}.png", "f ({}).webp", "v2_{}.bmp", "{}.tif"]
    for n, name in enumerate(names):
        images(tmp_path / f"in/val/x/{n}", range(n % 2, 12 + n % 2), name, first=-(n % 2))
    store, report = built(tmp_path / "in", out)
    assert named(store) == [(f"val/x/{n}", "x", "val") for n in range(6)] and not report.warnings
    for video in store:
        assert cards.numbers(video[:]) == video.source_frames.tolist() == list(range(12))
        assert abs(cards.quadrants(video[0]) - cards.QUADRANTS).max() < 6


def test_grey_palette_alpha_16_bits_exif_and_another_size_are_as_displayed(tmp_path, out):
    folder, card = tmp_path / "clip", cards.card(5)
    image(folder / "0.png", card)
    cv2.imwrite(folder / "1.png", np.dstack([card[..., ::-1], np.full((64, 96), 9, np.uint8)]))
    image(folder / "2.png", card.astype(np.uint16) * 257)
    image(folder / "3.tiff", card.astype(np.uint16) * 257)
    palette = "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
    cards.ffmpeg("-i", folder / "0.png", palette, "-update 1", folder / "4.png")
    image(folder / "5.png", cards.card(5, 192, 192))
    sideways = image(folder / "6.jpg", np.rot90(card)).read_bytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    marked = b"\xff\xd8\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + sideways[2:]
    (folder / "6.jpg").write_bytes(marked + b"what a camera appends")
    cv2.imwrite(folder / "7.png", card[..., 1])
    [video], report = built(folder, out)
    assert (video.key, len(video), report.warnings) == ("clip", 8, [])
    assert (video[:6] == card).all() and abs(video[6].astype(int) - card).mean() < 4
    assert (video[7] == card[..., 1:2]).all()


@pytest.mark.parametrize(("fps", "shown"), [(None, [1, 2, 5, 7]), (5, [1, 2, 2, 5, 7])])
def test_no_frame_takes_the_place_of_a_missing_or_unreadable_one(fps, shown, tmp_path, out):
    folder = images(tmp_path / "in/clip", [0, 1, 2, 4, 5, 6, 7, 8], "{}.jpg")
    for name, kept in {"0.jpg": 0, "4.jpg": 1000, "6.jpg": 1, "8.jpg": 20}.items():
        (folder / name).write_bytes((folder / name).read_bytes()[:kept])
    np.save(tmp_path / "in/clip.npy", np.arange(9))
    [video], report = built(folder.parent, out, fps=fps, sidecars="npy")
    assert cards.numbers(video[:]) == video.source_frames.tolist() == shown
    assert video.arrays["npy"].tolist() == shown and video.times.tolist() == [n / 10 for n in shown]
    [warning] = report.warnings
    assert "1 image missing, the first after '2.jpg'; 4 unreadable images" in warning["reason"]
    assert video.fps == (fps or 10)


def test_two_series_are_reported_and_the_advice_works(tmp_path, out):
    images(tmp_path / "in/plain", range(2), "img_{}.jpg")
    images(tmp_path / "in/both", range(3), "flow_x_{}.jpg", first=20)
    images(tmp_path / "in/both", range(3), "img_{}.jpg")
    [problem] = built(tmp_path / "in", out)[1].failed
    assert problem["key"] == "both" and "--include '*flow_x_*'" in problem["reason"]
    store, report = built(tmp_path / "in", out, include="*img_*")
    assert cards.numbers(store["both"][:]) == [0, 1, 2] and report.passed_over == {".jpg": 3}


@pytest.mark.parametrize(
    "names",
    [
        "1.jpg 2.jpg 1.png 2.png",
        "1.jpg 01.jpg 2.jpg",
        "cam0_1.jpg cam0_2.jpg cam1_1.jpg cam1_2.jpg",
        "1_0.jpg 1_1.jpg 2_0.jpg 2_1.jpg",
        "1.jpg 1_depth.jpg 2.jpg 2_depth.jpg",
        "img_1.jpg flow_x_1.jpg",
        "c0_1700000000.jpg c0_1700000001.jpg c1_1700000000.jpg",
    ],
)
def test_series_are_never_mixed(names):
    with pytest.raises(BadVideoError, match=r"more than one numbered series.*--include"):
        series(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "a.png b.png c.png",
        "1403636579763555584.png 1403636579813555456.png 1403636579863555584.png",
        "1305031102.975304.png 1305031103.011214.png 1305031103.043211.png",
        "2024-05-01_11-59-59.jpg 2024-05-01_12-00-00.jpg 2024-05-01_12-00-01.jpg",
        "8_266.jpg 9_300.jpg 10_333.png",
    ],
)
def test_clocks_and_words_give_an_order_and_no_gaps(names):
    found = series(names.split()[::-1])
    assert (found.names, list(found.numbers), found.warning) == (names.split(), [0, 1, 2], None)


def test_a_stray_picture_is_left_out_with_a_warning():
    found = series(["1.jpg", "cover.jpg", "2.jpg"])
    assert found.names == ["1.jpg", "2.jpg"] and "left out 'cover.jpg'" in found.warning


def test_a_changed_image_or_rate_stores_the_video_again(tmp_path, out):
    folder = images(tmp_path / "in/clip", range(5), "{}.bmp")
    built(folder.parent, out)
    image(folder / "2.bmp", cards.card(9))
    assert cards.numbers(built(folder.parent, out)[0][0][:]) == [0, 1, 9, 3, 4]
    assert cards.build(folder.parent, out, images=20)[0].fps == 20


@pytest.mark.parametrize("gap", [" ", "\t", ","])
def test_mmactions_lists_give_folder_count_and_label(gap, tmp_path, out):
    for name in ("run/v_1", "hop/clip 2"):
        images(tmp_path / "in" / name, range(1, 3), "img_{:05}.jpg")
    rows = ["run/v_1|2|1", "hop/clip 2|2|0", "hop/gone|30|0"]
    (labels := tmp_path / "list.txt").write_text("\n".join(rows).replace("|", gap))
    assert [video.label for video in built(tmp_path / "in", out, labels=labels)[0]] == [0, 1]
    labels.write_text("run/v_1|2|1|3".replace("|", gap))
    with pytest.raises(fs.InputError, match="more than a path and a label"):
        built(tmp_path / "in", out, labels=labels)


def test_two_numbers_after_a_video_files_stem_are_not_taken_for_that(videos, tmp_path, out):
    (labels := tmp_path / "list.txt").write_text("a/0 2 1\n")
    with pytest.raises(fs.InputError, match="more than a path and a label"):
        fs.build(videos, out, labels=labels)


def test_images_without_the_flag_say_what_to_add(tmp_path, out):
    with pytest.raises(fs.InputError, match=r"2 \.png.*add --images FPS"):
        fs.build(images(tmp_path / "in", range(2)), out)
