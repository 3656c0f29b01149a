"""--prefix lets data sets share a store, and means nothing itself."""

import shutil

import pytest

import cards
from originals import named


@pytest.fixture
def place(videos, tmp_path):
    def made(name, *keys):
        for key in keys:
            (tmp_path / name / key).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(videos / "c/4.mp4", tmp_path / name / key)
        return tmp_path / name

    return made


@pytest.mark.parametrize("prefix", ["train/", "c", "one/two/"])
def test_it_makes_no_class_or_split_then_or_in_later_builds(prefix, place, tmp_path, out):
    first = [(f"{prefix}val/dogs/1.mp4", "dogs", "val"), (f"{prefix}val/owls/2.mp4", "owls", "val")]
    source = place("first", "val/dogs/1.mp4", "val/owls/2.mp4")
    assert named(cards.build(source, out, prefix=prefix)) == first
    everything = [*first, ("cats/3.mp4", "cats", None)]
    later = place("later", "cats/3.mp4")
    assert named(cards.build(later, out)) == everything
    (listed := tmp_path / "list.txt").write_text("1.mp4\n2.mp4\n3.mp4\n")
    store = cards.build(later, out, labels=listed)
    assert named(store) == everything
    copy = cards.build(store[:2], tmp_path / "copy", prefix="again/", labels=listed)
    assert named(copy) == [(f"again/{key}", *rest) for key, *rest in first]


@pytest.mark.parametrize("prefix", ["b/", "b_"])
@pytest.mark.parametrize("spelled_out", [False, True])
@pytest.mark.parametrize("key", ["1.mp4", "x/1.mp4"])
def test_label_rows_need_not_give_it_and_mean_this_builds_videos(
    prefix, spelled_out, key, place, tmp_path, out
):
    source, labels = place("in", key), tmp_path / "labels.csv"
    labels.write_text(f"path,label\n{key},first\n")
    cards.build(source, out, labels=labels)
    labels.write_text(f"path,label\n{prefix * spelled_out}{key},second\n")
    store = cards.build(source, out, prefix=prefix, add_labels=labels)
    assert named(store) == [(key, "first", None), (prefix + key, "second", None)]


def test_annotations_need_not_give_it(place, out):
    store = cards.build(place("in", "1.mp4"), out, prefix="b_")
    assert [video.key for video in store.annotate([{"video": "1.mp4"}])] == ["b_1.mp4"]
