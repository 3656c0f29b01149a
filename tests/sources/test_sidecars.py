"""Text, JSON and arrays beside the videos."""

import io
import shutil

import numpy as np
import pytest

import cards
import framestore as fs
from framestore.errors import BadVideoError
from framestore.sources import sidecars
from framestore.sources.file import InputFile
from framestore.sources.source import Source
from originals import REFERENCE

ALL = "txt,json,action.npy"


@pytest.fixture
def folder(videos, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        shutil.copy(videos / "c/4.mp4", tmp_path / f"in/{name}.mp4")
    return tmp_path / "in"


def test_they_become_meta_and_arrays_and_missing_ones_are_counted(folder, out):
    (folder / "a.TXT").write_text("a cat\n")
    (folder / "a.mp4.json").write_text('{"n": [1, 2]}')
    (folder / "lost.txt").touch()
    np.save(folder / "a.action.npy", np.asfortranarray(np.arange(16, dtype=">f4").reshape(8, 2)))
    report = fs.build(folder, out, size=8, sidecars=ALL, quiet=True)
    assert report.missing_sidecars == {"action.npy": 1, "json": 1, "txt": 1}
    assert report.passed_over == {".txt": 1} and "1 video with no .txt sidecar." in str(report)
    a, b = fs.FrameStore(out)
    assert (a.meta, b.meta, dict(b.arrays)) == ({"n": [1, 2], "txt": "a cat"}, {}, {})
    assert a.arrays["action"].ravel().tolist() == list(range(16))
    [alone] = cards.build(folder / "a.mp4", out.with_name("one"), sidecars=[".txt", "json"])
    assert alone.meta == a.meta


def test_changes_are_picked_up_and_only_arrays_cost_decoding(folder, out):
    cards.build(folder, out)
    (folder / "a.json").write_text('{"old": 1, "n": 1}')
    assert fs.build(folder, out, sidecars=ALL, quiet=True).decoded == 0
    (folder / "a.json").write_text('{"n": 2}')
    (folder / "b.txt").write_text("new")
    assert fs.build(folder, out, replace=True, quiet=True).decoded == 0
    assert [video.meta for video in fs.FrameStore(out)] == [{"old": 1, "n": 2}, {"txt": "new"}]
    rows = np.zeros((8, 10_000))
    for value in (1, 2):
        rows[4, 0] = value  # Far from both ends of the file.
        np.save(folder / "b.action.npy", rows)
        report = fs.build(folder, out, replace=value == 2, quiet=True)
        assert (report.decoded, report.replaced) == (1, ["b.mp4"] * (value == 2))
        assert fs.FrameStore(out)[1].arrays["action"][4, 0] == value
    with pytest.raises(fs.BuildError, match=r"built with --sidecars action\.npy,json,txt"):
        fs.build(folder, out, sidecars="txt")


def test_their_meta_and_that_of_label_files_leave_each_other_be(folder, tmp_path, out):
    (folder / "a.json").write_text('{"who": "sidecar"}')
    (labels := tmp_path / "labels.csv").write_text("path,label,who,x\na,p,row,r\nb,q,row,r\n")
    expected = [{"who": "sidecar", "x": "r"}, {"who": "row", "x": "r"}]
    for options in ({"labels": labels, "sidecars": ALL}, {}, {"labels": labels}):
        assert [video.meta for video in cards.build(folder, out, **options)] == expected
    (folder / "b.txt").write_text("kept")
    cards.build(folder, out)
    (folder / "b.mp4").unlink()
    labels.write_text("path,label,y\na,p,s\nb,q,s\n")
    meta = cards.build(folder, out, labels=labels)[1].meta
    assert meta == {"who": "row", "x": "r", "y": "s", "txt": "kept"}


def saved(array, cut=None):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()[:cut]


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        ("action.npy", saved(np.zeros(7)), "7 rows, and it has 8 frames"),
        ("action.npy", saved(np.zeros(9)), "9 rows, and it has 8 frames"),
        ("action.npy", saved(np.array([{}] * 8)), "Python objects, which are never loaded"),
        ("action.npy", saved(np.array([["left"]] * 8)), "must hold numbers"),
        ("action.npy", saved(np.float32(1)), "a row for each frame"),
        ("action.npy", saved(np.zeros(8), -1), "truncated"),
        ("action.npy", b"1,2,3", "numpy.save"),
        ("json", b"{", "not valid JSON"),
        ("json", b"[1]", "not a JSON object"),
        ("txt", "café".encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_one_is_reported_by_its_video_and_stops_no_other(suffix, data, cause, folder, out):
    (folder / f"a.{suffix}").write_bytes(data)
    report = fs.build(folder, out, size=8, fps=2, sidecars=ALL, quiet=True)
    [problem] = report.failed
    assert (problem["key"], report.videos) == ("a.mp4", 1) and cause in problem["reason"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_text_is_the_same_however_it_was_saved(encoding, tmp_path, monkeypatch):
    contents = {"en.txt": "a café\r\nby night\r\n", "json": '{"é": 1}\r\n', "boxes.json": "[1]"}
    for suffix, content in contents.items():
        (tmp_path / suffix).write_bytes(content.encode(encoding))
    source = sidecars.WithSidecars(Source(), {s: InputFile(str(tmp_path / s)) for s in contents})
    assert source.meta() == {"en": "a café\nby night", "é": 1, "boxes": [1]}
    monkeypatch.setattr(sidecars, "MAX_TEXT", 10)
    with pytest.raises(BadVideoError, match=r"\.en\.txt: too large"):
        source.meta()


@pytest.mark.parametrize("given", ["", "../x", "a.npz", "pkl", "en.txt,en.srt"])
def test_suffixes_that_cannot_work_are_refused(given, videos, out):
    with pytest.raises(fs.OptionError, match="--sidecars"):
        fs.build(videos, out, sidecars=given)


def test_rows_follow_their_frames_wherever_those_go(source, codec, out):
    for n, (name, count) in enumerate(REFERENCE.items()):
        np.save(source / f"{name}.card.npy", (7 * n + np.arange(count)) % 64 + 1)
    store = cards.build(source, out, codec=codec, fps=7, sidecars="card.npy")
    parts = store.segments(["a/0.mp4", "b/2.mp4"], [3, 20], [25, 23])
    fs.build(parts, out.with_name("again"), fps=12, quiet=True)
    for videos in (store, parts, fs.FrameStore(out.with_name("again"))):
        assert all((v.arrays["card"] - 1).tolist() == cards.numbers(v[:]) for v in videos)
        for dataset in (
            fs.ClipDataset(videos, 6, stride=3, tail="pad", fields=["card"]),
            fs.VideoDataset(videos, stride=2, fields=["card"]),
            fs.StripeDataset(videos, 2, 4, tail="pad", fields=["card"]),
        ):
            stripes = isinstance(dataset, fs.StripeDataset)
            for batch in fs.Loader(dataset, **{} if stripes else {"batch_size": 3}):
                spelled = np.array(cards.numbers(batch["frames"])) + 1
                assert batch["card"].tolist() == (spelled * batch["mask"].numpy()).tolist()
