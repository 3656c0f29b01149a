"""When a folder is a class."""

import pytest


@pytest.mark.parametrize(
    ("rows", "keys", "classes", "expected"),
    [
        ("1,p\n2,\n", ["videos/1", "videos/2"], None, ["p", None]),
        ("1,p\n2,\n", ["clips/1", "test/2"], None, ["p", None]),
        ("1,p\n2,\n", ["clips/1", "test/2"], "p\n", ["p", None]),
        ("1,3\n2,\n", ["clips/1", "test/2"], None, ["3", None]),
        ("1,\n2,\n", ["videos/1", "videos/2"], None, [None, None]),
        ("1,\n2,\n", ["train/videos/1", "test/videos/2"], None, [None, None]),
        ("v/a/1,\nv/b/2,\n", ["v/a/1", "v/b/2"], None, [None, None]),
        ("train/1,\ntest/2,\n", ["1", "2"], None, [None, None]),
        ("1,\n2,\n", ["p/1", "q/2"], "p\n", ["p", None]),
        ("1,\n2,\n", ["p/1", "q/2"], None, ["p", "q"]),
        ("1,p\n2,\n", ["x/1", "P/2"], None, ["p", "p"]),
        ("gone,q\n1,p\n2,\n", ["x/1", "q/2"], None, ["p", "q"]),
        ("p/1,\nq/2,\n", ["1", "2"], None, ["p", "q"]),
        ("p/1,1\nq/2,\n", ["1", "2"], "1 p\n2 q\n", ["p", "q"]),
        ("p/1,1\nq/2,\n", ["videos/1", "videos/2"], "1 p\n2 q\n", ["p", "q"]),
    ],
)
def test_a_folder_gives_a_listed_video_no_invented_class(rows, keys, classes, expected, label):
    found = label(f"path,label\n{rows}", [f"{key}.avi" for key in keys], classes)
    assert [name for name, _ in found] == expected
    assert {"videos", "test", "clips"}.isdisjoint(label.found.classes)


@pytest.mark.parametrize(
    ("top", "empty", "classes", "warned"),
    [
        ("", ["b", "b/sub", "a/b2"], None, True),
        ("train/", ["train/b", "annotations", "annotations/aa"], None, True),
        ("", ["b"], "a\nb\nc\n", False),
        ("", ["d", "a/b"], None, False),
        ("train/", ["val", "val/a", "b"], None, False),
    ],
)
def test_an_empty_folder_that_renumbers_classes_is_named(top, empty, classes, warned, label):
    label({}, [f"{top}a/1.mp4", f"{top}c/2.mp4"], classes, empty=empty)
    assert ["after 'b' have" in w and "--classes" in w for w in label.found.warnings] == (
        [True] * warned
    )


@pytest.mark.parametrize("other", ["replacement/r", "fixed"])
@pytest.mark.parametrize("stray", [[], ["extra/1.mp4"]])
def test_a_folder_of_mended_clips_is_no_class(other, stray, label):
    keys = [f"{top}/{name}_000000_000010.mp4" for top, name in [(other, "a"), ("test", "a")]]
    keys += ["test/b_000000_000010.mp4", "val/c_000000_000010.mp4", *stray]
    label("youtube_id,time_start,time_end\na,0,10\nb,0,10\nc,0,10\n", keys)
    assert (label.found.classes, label.found.notes) == ([], [])


def test_clips_of_cars_and_trains_keep_their_classes(label):
    keys = ["car/a_000000_000010.mp4", "train/b_000000_000010.mp4"]
    assert label({}, keys) == [("car", None), ("train", None)]
