"""Which video a row means."""

import shutil
import sys

import pytest

import framestore as fs

NONE = (None, None)
HEADER = "label,youtube_id,time_start,time_end,split\n"
ID = "-a_cdefgh1k"
CLIP = f"{ID}_000020_000030.mp4"
MIRROR = [f"train/{CLIP}", f"replacement/replacement_for_corrupted_k400/{CLIP}", "test/t.mp4"]


@pytest.mark.parametrize("file", ["rgb.mp4", "cam/rgb.mp4"])
@pytest.mark.parametrize(("root", "top"), [("", ""), ("/data/", ""), ("", "v/"), ("old/", "v/")])
def test_a_row_that_contradicts_the_folders_has_no_video(root, top, file, label):
    content = f"{root}ep1/{file} p\n{root}ep3/{file} q\n"
    assert label(content, [f"{top}ep1/{file}", f"{top}ep2/{file}"]) == [("p", None), NONE]
    assert label.found.rows_without_video == 1


@pytest.mark.parametrize("other", ["ep2/b.mp4", "b.mp4"])
def test_that_holds_for_a_name_that_only_one_video_has(other, label):
    assert label("ep1/a.mp4 p\nep3/b.mp4 q\n", ["ep1/a.mp4", other]) == [("p", None), NONE]


@pytest.mark.parametrize(
    "keys",
    [["v/1.mp4", "v/2.mp4"], ["1.mp4", "2.mp4"], ["v/a/b/1.mp4", "v/2.mp4"], ["old/x/1", "y/2"]],
)
def test_a_list_for_another_layout_matches_by_name(keys, label):
    assert label("old/a/b/1.mp4 p\nold/2.mp4 q\n", keys)[0] == ("p", None)
    assert label.found.rows_without_video == ("y/2" in keys)


def test_each_file_has_its_own_layout(label):
    contents = {"a": "x/1.mp4 p\n", "b": "elsewhere/2.mp4 q\n"}
    assert label(contents, ["x/1.mp4", "x/2.mp4"]) == [("p", None), ("q", None)]


def test_work_grows_with_the_videos_and_not_their_square(label):
    def lines_run(n):
        content = "".join(f"ep{i}/rgb.mp4 p\n" for i in range(2 * n))
        keys, lines = [f"ep{i}/rgb.mp4" for i in range(n)], []

        def trace(frame, *_):
            if "framestore/labels" not in frame.f_code.co_filename:
                return None
            lines.append(None)
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            label(content, keys)
        finally:
            sys.settrace(earlier)
        assert label.found.rows_without_video == n
        return len(lines)

    assert 0 < lines_run(60) < 4.2 * lines_run(15)


@pytest.mark.parametrize("name", [CLIP, f"{ID}.mp4", f"{ID}.mkv"])
@pytest.mark.parametrize(
    "content",
    [f"{HEADER}p,{ID},20,30,\n", f"label,youtube_id\np,{ID}\n", f"{ID} p\n", f"p/{CLIP} p\n"],
)
def test_a_kinetics_clip_is_found_with_or_without_its_times(content, name, label):
    assert label(content, [f"v/{name}", "v/other.mp4"]) == [("p", None), NONE]


@pytest.mark.parametrize("content", [f"{HEADER}p,{ID},20,30,\n", f"{ID} p\n", f"{CLIP} p\n"])
@pytest.mark.parametrize("best", [0, 1])
def test_a_repeated_kinetics_clip_is_taken_once(best, content, label):
    found = label(content, MIRROR, broken=[MIRROR[1 - best]])
    assert (found[best][0], found[2]) == ("p", (None, "test"))
    assert (found[1 - best], label.found.unlisted) == ("not stored", 1)
    assert (label.found.classes, label.found.notes) == (["p"], [])


def test_stored_copies_are_all_kept(label):
    assert label({}, MIRROR) == [(None, "train"), NONE, (None, "test")]
    assert label.found.notes == []
    assert label(f"{HEADER}p,{ID},20,30,val\n", MIRROR, onto=label.found)[:2] == [("p", "val")] * 2


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (f"{HEADER}p,{ID},20,30,\n", [f"a/{ID}.mp4", f"b/{ID}.mp4"]),
        (f"{ID} p\n", [CLIP, f"{ID}_000040_000050.mp4"]),
        ("take_000000_000010 p\n", ["a/take_000000_000010.mp4", "b/take_000000_000010.mp4"]),
    ],
)
def test_videos_that_may_differ_are_no_copies(content, keys, label):
    with pytest.raises(fs.FrameStoreError, match="ambiguous"):
        label(content, keys)


def test_where_other_rows_need_no_folders_dropped_one_that_does_has_no_video(label):
    assert label("a.mp4 p\nold/b.mp4 q\n", ["a.mp4", "b.mp4"]) == [("p", None), NONE]


@pytest.mark.parametrize(
    "row", ["ep2/rgb.mp4", "/data/ep2/rgb.mp4", "ep2/rgb", "ep3/other.mp4", "ep1/other.mkv"]
)
def test_remove_and_update_never_take_a_namesake(row, label, tmp_path):
    keys = ["ep1/other.mp4", "ep1/rgb.mp4", "ep2/rgb.mp4", "rgb.mp4"]
    label({}, keys, broken=["ep2/rgb.mp4"])
    store = label.found.folder / "store"
    (tmp_path / "bad.txt").write_text(row)
    with pytest.raises(fs.InputError, match="No row matches"):
        fs.remove(store, from_file=tmp_path / "bad.txt")
    with pytest.raises(fs.InputError, match="No row matches"):
        fs.update(store, [{"video": row, "score": 1}])
    (tmp_path / "bad.txt").write_text(f"/data/{keys[0]}\n/data/ep1/rgb\n")
    assert fs.remove(store, from_file=tmp_path / "bad.txt").changed == keys[:2]


@pytest.mark.parametrize("prefix", [None, "p/"])
def test_the_row_of_a_video_that_failed_earlier_labels_no_namesake(prefix, label):
    label({}, ["a.mp4", "rgb.mp4", "ep2/rgb.mp4"], broken=["ep2/rgb.mp4"], prefix=prefix)
    shutil.rmtree(label.found.folder / "videos/ep2")
    rows = "/data/a.mp4 p\n/data/ep2/rgb.mp4 q\n"
    label(rows, ["a.mp4", "rgb.mp4"], add=True, onto=label.found, prefix=prefix)
    assert [video["label"] is None for video in label.found.of.values()] == [False, True]
