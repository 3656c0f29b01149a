"""Videos that are read where they lie in a tar."""

import json
import os
import tarfile

import numpy as np
import pytest

import cards
import framestore as fs
from originals import named, tar


@pytest.fixture
def clip(videos):
    return videos / "c/4.mp4"


def test_members_give_what_the_same_files_do(tmp_path, out):
    folder = tmp_path / "files"
    for name in ("end.mp4", "a.mkv", "b.ts", "c.avi"):
        cards.video(folder / name, 6)
    cards.video(folder / "start.mp4", 6, f"{cards.H264} -movflags faststart")
    cards.video(folder / "d.mjpeg", 6, "-c:v mjpeg")
    cards.ffmpeg("-i", folder / "end.mp4", "-f lavfi -i sine=d=0.6 -c:v copy", folder / "heard.mp4")
    (folder / "cut.mp4").write_bytes((folder / "start.mp4").read_bytes()[:-9])
    assert (data := (folder / "end.mp4").read_bytes()).index(b"moov") > data.index(b"mdat")
    packed = tar(tmp_path / "a, b:c.tar", {path.name: path for path in folder.iterdir()})
    ours = cards.build(packed, out, audio=8000)
    theirs = cards.build(folder, tmp_path / "theirs", audio=8000)
    assert [v.key for v in ours] == [f"a, b:c.tar/{v.key}" for v in theirs] and len(ours) == 8
    same = ["checksum", "fingerprint", "duration", "audio_samples", "warning"]
    assert ours.table.select(same) == theirs.table.select(same)


def test_tars_in_a_folder_need_include_and_their_names_make_no_class(clip, tmp_path, out):
    tar(tmp_path / "in/train/0.tar", {"./cats/1.mp4": clip, "2.mp4": clip, "skip.mp4": clip})
    tar(tmp_path / "in/val/0.TAR", {"dogs/1.mp4": clip, "1.gif": b"", "._1.mp4": b""})
    with pytest.raises(fs.InputError, match=r"--include '\*\.tar'"):
        fs.build(tmp_path / "in", out)
    report = fs.build(tmp_path / "in", out, include="*.tar", exclude="*/skip.*", size=8, quiet=True)
    assert report.passed_over == {".gif": 1, ".mp4": 1}
    assert named(fs.FrameStore(out)) == [
        ("train/0.tar/2.mp4", None, "train"),
        ("train/0.tar/cats/1.mp4", "cats", "train"),
        ("val/0.TAR/dogs/1.mp4", "dogs", "val"),
    ]


@pytest.mark.parametrize("row", ["train/1.mp4", "train/0.tar/1.mp4", "train/1"])
def test_label_rows_need_not_name_the_tar(row, clip, tmp_path, out):
    for split in ("train", "val"):
        tar(tmp_path / f"in/{split}/0.tar", {"1.mp4": clip})
    (labels := tmp_path / "labels.csv").write_text(f"path,label\n{row},x\n")
    store = cards.build(tmp_path / "in", out, include="*.tar", labels=labels)
    assert [video.label for video in store] == [0, None]


def test_a_row_for_a_missing_tar_does_not_label_a_namesake(clip, tmp_path, out):
    packed = tar(tmp_path / "0.tar", {"1.mp4": clip, "2.mp4": clip})
    (labels := tmp_path / "labels.csv").write_text("path,label\n0.tar/1.mp4,x\n1.tar/2.mp4,y\n")
    assert [video.label for video in cards.build(packed, out, labels=labels)] == [0, None]


def test_names_are_never_paths_and_links_and_devices_are_passed_over(clip, tmp_path, out):
    members = {"../../up.mp4": clip, f"{tmp_path}/{'long' * 40}.mp4": clip, "bad.mp4": b"no video"}
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE):
        members[kind] = odd = tarfile.TarInfo(f"{kind.decode()}.mp4")
        odd.type, odd.linkname = kind, str(clip)
    packed = tar(tmp_path / "x/y/0.tar", members)
    report = fs.build(packed, out, size=8, quiet=True)
    assert (report.videos, report.passed_over) == (2, {".mp4": 4})
    assert [problem["key"] for problem in report.failed] == ["0.tar/bad.mp4"]
    assert "0.tar/up.mp4" in fs.FrameStore(out) and not list(tmp_path.rglob("*.mp4"))


@pytest.mark.parametrize("past", [0, 100, 600])
def test_a_cut_tar_gives_its_whole_members_and_a_warning(past, clip, tmp_path, out):
    packed = tar(tmp_path / "0.tar", {"1.mp4": clip, "2.mp4": clip})
    with tarfile.open(packed) as archive:
        os.truncate(packed, archive.getmember("2.mp4").offset + past)
    report = fs.build(packed, out, size=8, quiet=True)
    [warning] = report.warnings
    assert (report.videos, report.failed, warning["key"]) == (1, [], "0.tar")
    with pytest.raises(fs.BuildError, match=r"--strict.*'0\.tar': truncated"):
        fs.build(packed, out, strict=True)


@pytest.mark.parametrize(("after", "warnings"), [(b"", 0), (b"no tar", 1)])
def test_tars_that_were_joined_give_all_their_members(after, warnings, clip, tmp_path, out):
    contents = [{"1.mp4": clip}, {}, {"2.mp4": clip, "3.mp4": clip}]
    parts = [tar(tmp_path / "part.tar", members).read_bytes() for members in contents]
    (tmp_path / "all.tar").write_bytes(b"".join(parts) + after)
    report = fs.build(tmp_path / "all.tar", out, size=8, quiet=True)
    assert (report.videos, report.frames, len(report.warnings)) == (3, 24, warnings)


@pytest.mark.parametrize("suffix", ["m4a", "WAV", "speech.flac"])
def test_sound_in_a_member_of_its_own_is_refused_with_the_fix(suffix, clip, tmp_path, out):
    packed = tar(tmp_path / "0.tar", {"1.mp4": clip, f"1.{suffix}": b"\xff"})
    with pytest.raises(fs.OptionError, match=r"is sound.*ffmpeg -i.*--audio"):
        fs.build(packed, out, audio=16_000, sidecars=suffix)


@pytest.mark.parametrize(
    ("name", "mode", "fix"),
    [("0.tar.gz", "gz", "gunzip"), ("0.tar", "bz2", "bunzip2"), ("0.txz", "xz", "unxz")],
)
def test_a_compressed_tar_is_refused_with_the_fix(name, mode, fix, clip, tmp_path, out):
    with pytest.raises(fs.InputError, match=f"compressed tar.*{fix}"):
        fs.build(tar(tmp_path / name, {"1.mp4": clip}, f"w:{mode}"), out)
    assert not out.exists()


def test_sidecars_are_read_in_place(clip, tmp_path, out):
    np.save(tmp_path / "rows.npy", np.arange(8.0))
    members = {"1.txt": b"a cat", "1.json": json.dumps({"n": 1}).encode(), "1.rgb.mp4": clip}
    packed = tar(tmp_path / "0.tar", members | {"1.speed.npy": tmp_path / "rows.npy"})
    [video] = cards.build(packed, out, sidecars="txt,json,speed.npy")
    assert video.meta == {"n": 1, "txt": "a cat"}
    assert video.arrays["speed"].tolist() == list(range(8))
