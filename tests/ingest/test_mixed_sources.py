"""One store, and builds from several kinds of source."""

import json
import os
import tarfile

import numpy as np
import pytest

import cards
import framestore as fs


def test_a_smaller_copy_repairs_nothing_and_the_videos_still_do(videos, copied, store, tmp_path):
    fs.build(copied, tmp_path / "small", size=16, fps=5, quiet=True)
    cards.flip(cards.frames_file(copied, 0), 20)
    with pytest.raises(fs.BuildError, match="1 damaged video could not be repaired"):
        fs.build(tmp_path / "small", copied, repair=True, quiet=True)
    assert fs.build(videos, copied, repair=True, quiet=True).decoded == 1
    assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)


def test_a_writer_keeps_the_last_builds_failures(tmp_path, out):
    cards.video(tmp_path / "v/good.mp4", 2)
    (tmp_path / "v/bad.mp4").write_text("no video")
    failed = fs.build(tmp_path / "v", out, size=16, quiet=True).failed
    with fs.Writer(out) as writer:
        writer.add("run", np.zeros((1, 16, 24, 3), np.uint8), fps=10)
    assert failed and json.loads((out / "manifest.json").read_text())["failures"] == failed


def test_a_resume_goes_on_without_a_tar_that_is_excluded(videos, tmp_path, out):
    (source := tmp_path / "tars").mkdir()
    for name in "ab":
        with tarfile.open(source / f"{name}.tar", "w") as tar:
            tar.add(videos / name, name)
            tar.add(videos / "c/4.mp4", "4.mp4")
            if name == "b":  # Its length shows only in decoding, so shards are finished.
                np.save(tmp_path / "4.npy", np.arange(999))
                tar.add(tmp_path / "4.npy", "4.npy")
    with pytest.raises(fs.BuildError, match="--strict"):
        fs.build(source, out, size=16, include="*.tar", sidecars="npy", strict=True, quiet=True)
    report = fs.build(source, out, exclude="b.tar", quiet=True)
    assert (report.videos, report.decoded) == (3, 0)


def test_images_is_refused_for_a_source_that_is_a_file(videos, out):
    with pytest.raises(fs.OptionError, match=r"--images takes folders.*is a file"):
        fs.build(videos / "a/0.mp4", out, images=5)
    assert not os.path.exists(out)


def test_sound_that_a_store_cannot_give_draws_a_warning(built, out):
    with pytest.warns(fs.FrameStoreWarning, match="built without --audio"):
        fs.build(built, out, audio=8000, quiet=True)


@pytest.mark.parametrize("option", ["labels", "add_labels", "classes"])
def test_a_label_files_url_is_refused_without_its_secrets(option, videos, out):
    url = "val=" * (option == "add_labels") + "http://me:secret@127.0.0.1/a.csv?sig=secret"
    with pytest.raises(fs.OptionError, match=r"URL 'http://127.0.0.1/a.csv'. Download"):
        fs.build(videos, out, **{option: url})


def test_a_repair_without_the_prefix_adds_nothing_and_names_it(videos, out):
    fs.build(videos / "a", out, size=16, prefix="set/", quiet=True)
    cards.flip(cards.frames_file(out, 0), 20)
    with pytest.raises(fs.BuildError, match="--prefix 'set/'"):
        fs.build(videos / "a", out, repair=True, quiet=True)
    report = fs.build(videos / "a", out, repair=True, prefix="set/", quiet=True)
    assert (report.videos, report.decoded) == (2, 1)


def test_other_sidecars_are_refused_with_the_list_that_adds_them(videos, out):
    fs.build(videos / "a", out, size=16, sidecars="txt", quiet=True)
    with pytest.raises(fs.BuildError, match="pass --sidecars json,txt"):
        fs.build(videos / "a", out, sidecars="json")


def test_a_video_that_cannot_be_read_is_not_added_for_the_refusal_of_labels(tmp_path, out):
    source, labels = tmp_path / "v", tmp_path / "list.csv"
    for key in ("cat/a.mp4", "b.mp4"):
        cards.video(source / key, 2)
    cards.build(source, out)
    labels.write_text("path,label\nb.mp4,dog\nnew.mp4,dog\n")
    cards.video(source / "new.mp4", 2)
    with pytest.raises(fs.InputError, match="--add-labels"):
        fs.build(source, out, labels=labels, quiet=True)
    (source / "new.mp4").write_text("no video")
    with pytest.warns(fs.FrameStoreWarning, match="1 video will lose a label"):
        assert fs.build(source, out, labels=labels, quiet=True).classes == ["dog"]
