"""Which files a build takes, and what it says of the rest."""

import pytest

from framestore.errors import InputError
from framestore.sources.discover import Files
from framestore.sources.found import Wanted

VIDEOS = ["top.dav", "train/a/1.mp4", "train/a/2 [x].MKV", "val/a/3.mp4", "val/e\u0301/4.mp4"]
OTHERS = ["train/a/1.gif", "train/a/1.LRV", "train/notes/1.txt", "val.d/README", "all.tar"]


def discover(folder, *globs, **named):
    return Files(str(folder)).find(Wanted(*globs, **named))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name in [
        *VIDEOS,
        *OTHERS,
        ".hidden.mp4",
        ".git/x.txt",
        "train/b/deep/.keep",
        "val/b/.keep",
    ]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_what_is_not_taken_is_counted_by_extension_unless_hidden(folder):
    found = discover(folder)
    assert list(found.sources) == VIDEOS
    assert found.passed_over == {"": 1, ".gif": 1, ".lrv": 1, ".tar": 1, ".txt": 1}
    assert discover(folder, exclude=["val/*"]).passed_over == found.passed_over | {".mp4": 2}


@pytest.mark.parametrize(
    ("include", "exclude", "taken"),
    [
        (["train/*"], [], VIDEOS[1:3]),
        (["./train/"], [], VIDEOS[1:3]),
        (["*.lrv"], [], ["train/a/1.LRV"]),
        (["*", "*.gif"], [], sorted([*VIDEOS, "train/a/1.gif"])),
        (["*.txt", "*/README"], [], ["train/notes/1.txt", "val.d/README"]),
        (["*.mp4"], ["val/*"], ["train/a/1.mp4"]),
        (["train/a/2 [x].MKV"], [], ["train/a/2 [x].MKV"]),
        (["val/\xe9/*"], [], VIDEOS[4:]),
        ([], ["*/a/*", "4.mp4"], [VIDEOS[0], VIDEOS[4]]),
    ],
)
def test_globs_match_the_whole_path(include, exclude, taken, folder):
    assert list(discover(folder, include, exclude).sources) == taken


@pytest.mark.parametrize(
    ("include", "exclude", "empty"),
    [
        ([], [], ["train/b", "train/notes", "val.d", "val/b"]),
        (["*.dav"], [], ["train/b", "train/notes", "val.d", "val/b"]),
        (["val/*"], [], ["val/b"]),
        ([], ["train/*", "*/3.mp4"], ["val.d", "val/b"]),
    ],
)
def test_a_folder_is_empty_if_it_has_no_videos_and_is_not_left_out(include, exclude, empty, folder):
    assert discover(folder, include, exclude).empty_folders == empty


def test_finding_nothing_says_what_was_passed_over(folder):
    with pytest.raises(InputError, match=r"no videos.*Passed over: 1 \.txt\..*--include"):
        discover(folder / "train/notes")
    with pytest.raises(InputError, match=r"--include.*Passed over: 3 \.mp4, .*whole path"):
        discover(folder, ["train"])
