"""Folders of images as videos."""

import struct

import cv2
import numpy as np
import pytest

import cards
import framestore as fs
from framestore.errors import BadVideoError
from framestore.sources.images.series import series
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
        "cam1.0001.jpg cam1.0002.jpg cam2.0001.jpg cam2.0002.jpg",
        "take1.1.jpg take1.9.jpg take1.10.jpg take2.1.jpg",
        "c0_0.5.jpg c0_1.0.jpg c1_0.5.jpg",
        "1.1_1.jpg 1_1.1.jpg",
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
        "1700000000.25.jpg 1700000000.3.jpg 1700000000.3517.jpg",
        "1700000000.9.jpg 1700000001.jpg 1700000001.125.jpg",
        "scan7_98.75.png scan7_98.8.png scan7_100.05.png",
        "0.998.png 0.999.png 1.000.png",
        "0.0.png 2.0.png 4.0.png",
        "0.png 0.5.png 1.png",
        "frame_0.00s.jpg frame_0.25s.jpg frame_0.5s.jpg",
        "t0ms.jpg t40ms.jpg t80ms.jpg",
        "20231231.jpg 20240101.jpg 20240201.jpg",
        "20240611_085958.jpg 20240611_085959.jpg 20240611_090000.jpg",
        "IMG_20240611_0000.jpg IMG_20240611_0010.jpg IMG_20240611_0020.jpg",
        "20240611T235959900.jpg 20240612T000000100.jpg 20240612T000000300.jpg",
        "2024-06-11_08-00-10.jpg 2024-06-11_08-00-20.jpg 2024-06-11_08-00-30.jpg",
        "2024.06.11-08.59.59.jpg 2024.06.11-09.00.00.jpg 2024.06.11-09.00.05.jpg",
        "11-06-2024_085950.jpg 11-06-2024_090000.jpg 12-06-2024_080000.jpg",
        "08:59:59.25.jpg 08:59:59.5.jpg 08:59:59.75.jpg",
        "08h59m50s.jpg 09h00m00s.jpg 09h00m10s.jpg",
    ],
)
def test_clocks_and_words_give_an_order_and_no_gaps(names):
    found = series(names.split()[::-1])
    assert (found.names, list(found.numbers), found.warning) == (names.split(), [0, 1, 2], None)


@pytest.mark.parametrize(
    "names",
    [
        "take1.9.jpg take1.10.jpg take1.12.jpg",
        "shot010.0007.png shot010.0008.png shot010.0010.png",
        "20240611_0001.jpg 20240611_0002.jpg 20240611_0004.jpg",
        "20240611_0059.jpg 20240611_0060.jpg 20240611_0062.jpg",
        "20240611.9.jpg 20240611.10.jpg 20240611.12.jpg",
        "20240611_085958_1.jpg 20240611_085958_2.jpg 20240611_085958_4.jpg",
        "1700000000.25_7.jpg 1700000000.3_8.jpg 1700000000.4_10.jpg",
    ],
)
def test_a_counter_gives_frame_numbers_beside_a_dot_or_a_clock(names):
    found = series(names.split()[::-1])
    assert (found.names, found.numbers) == (names.split(), [0, 1, 3])
    assert "1 image missing" in found.warning


def test_dates_that_end_in_the_year_are_refused_where_their_order_is_unsure():
    with pytest.raises(BadVideoError, match="year first"):
        series(["31-03-2024.jpg", "01-04-2024.jpg"])


def test_frames_named_by_the_clock_are_stored_in_order_at_the_given_rate(tmp_path, out):
    for n in range(12):
        image(tmp_path / f"clip/{1_650_000_000.5 + n / 8}.png", cards.card(n))
    [video], report = built(tmp_path / "clip", out)
    assert cards.numbers(video[:]) == list(range(12)) and not report.warnings
    assert video.times.tolist() == [n / 10 for n in range(12)]


def test_a_poster_with_the_name_of_the_shot_is_left_out():
    found = series(["shot010.jpg", "shot010.0001.jpg", "shot010.0002.jpg"])
    assert len(found.names) == 2 and "left out 'shot010.jpg'" in found.warning


def tiff(path, samples, order="<", big=False):
    """An uncompressed (H, W, samples) array. The last of 2 or 4 samples is straight alpha."""
    height, width, count = samples.shape
    pixels = samples.astype(samples.dtype.newbyteorder(order)).tobytes()
    tags = {256: width, 257: height, 258: 8 * samples.itemsize, 259: 1, 262: 1 + (count > 2)}
    tags |= {273: 16, 277: count, 278: height, 279: len(pixels)}
    if count % 2 == 0:
        tags[338] = 2
    tags[339] = {"u": 1, "f": 3}[samples.dtype.kind]
    data, directory = b"II" if order == "<" else b"MM", 16 + len(pixels)
    if big:
        data += struct.pack(order + "HHHQ", 43, 8, 0, directory)
    else:
        data += struct.pack(order + "HI8x", 42, directory)
    length, entry = ("Q", "HHQH6x") if big else ("H", "HHIH2x")
    data += pixels + struct.pack(order + length, len(tags))
    data += b"".join(struct.pack(order + entry, tag, 3, 1, value) for tag, value in tags.items())
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data + bytes(8))


def test_a_tiffs_alpha_is_dropped_and_darkens_nothing(tmp_path, out):
    card = cards.card(5)
    rgba = np.dstack([card, np.full((64, 96), 60, np.uint8)])
    tiff(tmp_path / "clip/0.tif", rgba)
    tiff(tmp_path / "clip/1.tif", rgba, order=">")
    tiff(tmp_path / "clip/2.tif", rgba, big=True)
    tiff(tmp_path / "clip/3.tif", rgba.astype(np.uint16) * 257, order=">", big=True)
    tiff(tmp_path / "clip/4.tif", rgba[..., 2:])
    [video], report = built(tmp_path / "clip", out)
    assert (len(video), report.warnings) == (5, [])
    assert (video[:4] == card).all() and (video[4] == card[..., 2:]).all()


@pytest.mark.parametrize(
    ("dtype", "count", "cause"),
    [("f4", 1, "32-bit floating"), ("f2", 3, "16-bit floating"), ("u4", 1, "32-bit integers")],
)
def test_a_tiff_with_no_known_white_is_refused_for_that(dtype, count, cause, tmp_path, out):
    tiff(tmp_path / "clip/0.tif", np.ones((8, 8, count), dtype))
    with pytest.raises(fs.BuildError, match=f"{cause}.*save it with 8 or 16-bit"):
        built(tmp_path / "clip", out)


def test_a_cut_tiff_is_only_an_unreadable_image(tmp_path, out):
    folder = images(tmp_path / "clip", range(3), "{}.tif")
    (folder / "1.tif").write_bytes((folder / "1.tif").read_bytes()[:40])
    [video], report = built(folder, out)
    assert cards.numbers(video[:]) == [0, 2] and "1 unreadable" in report.warnings[0]["reason"]


def test_a_stray_picture_is_left_out_with_a_warning():
    found = series(["1.jpg", "cover.jpg", "2.jpg"])
    assert found.names == ["1.jpg", "2.jpg"] and "left out 'cover.jpg'" in found.warning


def test_a_changed_image_or_rate_stores_the_video_again(tmp_path, out):
    folder = images(tmp_path / "in/clip", range(5), "{}.bmp")
    built(folder.parent, out)
    image(folder / "2.bmp", cards.card(9))
    assert cards.numbers(cards.build(folder.parent, out, images=10, replace=True)[0][:]) == [
        0,
        1,
        9,
        3,
        4,
    ]
    assert cards.build(folder.parent, out, images=20, replace=True)[0].fps == 20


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


@pytest.mark.parametrize("fps", [None, 5, 60])
def test_an_image_that_include_names_is_a_video_of_one_frame(fps, tmp_path, out):
    cards.video(tmp_path / "v/clip.mp4", 10)
    for number, name in enumerate(["cat/img_0007.png", "2024-01-02.JPG"]):
        image(tmp_path / "v" / name, cards.card(number + 3))
    store = cards.build(tmp_path / "v", out, include=["*", "*.png", "*.jpg"], fps=fps)
    assert cards.numbers(store["cat/img_0007.png"][:]) == [3]
    assert cards.numbers(store["2024-01-02.JPG"][:]) == [4]
    assert len(store) == 3 and store.table["warning"].null_count == 3
