"""Label files for a store that has labels."""

import pytest

import framestore as fs

OLD, ALL = ["1.mp4", "2.mp4"], ["1.mp4", "2.mp4", "3.mp4"]


@pytest.mark.parametrize(
    ("first", "second", "classes", "added", "after"),
    [
        ("p", "q", None, "a", ["p", "q", "a"]),
        ("0", "1", None, "2", ["0", "1", "2"]),
        ("5", "q", "5 p\n6 q\n7 a\n", "7", ["p", "q", "a"]),
        ("5", "6", "5 p\n6 q\n", "a", ["p", "q", "a"]),
    ],
)
def test_added_labels_keep_the_others_and_their_numbers(
    first, second, classes, added, after, label
):
    label(f"id,label,split,who\n1,{first},val,me\n2,{second},,\n", OLD, classes)
    old = label.found
    label(f"3 {added}\n", ALL, add=True, onto=old)
    assert label.found.of == old.of | {"3.mp4": {"label": 2, "split": None, "meta": {}}}
    assert (label.found.classes, label.found.warnings, label.found.unlisted) == (after, [], 0)


def test_added_labels_use_the_classes_of_a_store_that_folders_labelled(label):
    label({}, keys := ["0/1.mp4", "1/2.mp4"])
    found = label("id,label\n1,1\n3,\n", [*keys, "0/3.mp4", "0/4.mp4"], add=True, onto=label.found)
    assert [name for name, _ in found] == ["1", "1", "0", None]
    assert label.found.unlisted == 1


@pytest.mark.parametrize("first", ["1 p\n2 q\n", "1 0\n2 1\n"])
def test_an_added_test_list_invents_no_class(first, label):
    label(first, OLD)
    found = label("3\n4\n", [*OLD, "part1/3.mp4", "part2/4.mp4"], add=True, onto=label.found)
    assert found[2:] == [(None, None)] * 2


def test_a_class_file_that_renumbers_while_adding_says_so(label):
    label("1 p\n2 q\n", OLD)
    label("3 p\n", ALL, "q\np\n", add=True, onto=label.found)
    assert "gives the store's classes other numbers" in label.found.warnings[0]


def test_replacing_warns_of_losses_and_refuses_what_was_meant_to_add(label):
    label("1 p\n2 q\n", OLD)
    old = label.found
    with pytest.raises(fs.FrameStoreError, match=r"(?s)2 labelled videos.*--add-labels"):
        label("3 p\n", ALL, onto=old)
    label("2 q\n3 p\n", ALL, onto=old)
    [warning] = label.found.warnings
    assert "will lose a label: '1.mp4'" in warning and "--add-labels keeps" in warning


def test_other_labels_with_no_new_video_may_list_other_videos(label):
    label("1 p\n", OLD)
    assert label("2 q\n", OLD, onto=label.found) == [(None, None), ("q", None)]
