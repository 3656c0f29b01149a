"""A first build: what it finds, what it refuses, and what it may delete."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import cards
import framestore as fs
from framestore.sources.video import ffmpeg_binary


def test_the_report_describes_the_store(videos, out, codec):
    report = fs.build(videos, out, size=32, codec=codec, quiet=True)
    assert (report.videos, report.frames, report.decoded) == (5, 136, 5)
    assert (report.classes, report.sizes, report.rates) == (
        ["a", "b", "c"],
        {"48x32": 5},
        {"10": 5},
    )
    on_disk = sum(path.stat().st_size for path in out.glob("shards/*/*/c.*"))
    assert report.bytes == on_disk - 5 * 4  # Each shard's table ends in a checksum.
    cards.assert_tidy(out)


def test_the_plan_does_not_depend_on_the_workers(tmp_path):
    with fs.Writer(tmp_path / "source") as writer:
        for n in range(64):
            writer.add(str(n), np.full((4, 16, 16, 3), n, np.uint8), fps=10)

    def layout(**options):
        out = tmp_path / repr(options)
        store = cards.build(tmp_path / "source", out, **options)
        return store.table.select(["key", "start", "checksum"]), len(os.listdir(out / "shards"))

    table, shards = layout(workers=1)
    assert layout(workers=5) == (table, shards) and 24 <= shards < 64
    assert layout(shard_size="1kB")[1] == 64


def test_videos_are_found_in_any_case_and_through_links_but_not_hidden(source, tmp_path, out):
    plain = source / "c/4.mp4"
    for name in ("c/deep/er/X.MOV", "top.mp4", ".hidden/a.mp4", "c/._4.mp4", "c/notes.txt"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(plain, source / name)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/link.mp4").symlink_to(plain)
    (source / "d").symlink_to(tmp_path / "outside")
    (source / "c/loop").symlink_to(source)
    (source / "broken.mp4").symlink_to("nowhere")
    (source / "itself.mp4").symlink_to("itself.mp4")
    (source / "device.mp4").symlink_to(os.devnull)
    os.mkfifo(source / "pipe.mp4")
    report = fs.build(source, out, size=16, quiet=True)
    found = [(video.key, video.label) for video in fs.FrameStore(out)][4:]
    assert found == [("c/4.mp4", 2), ("c/deep/er/X.MOV", 2), ("d/link.mp4", 3), ("top.mp4", None)]
    assert [(p["key"], p["reason"][:13]) for p in report.failed] == [
        ("broken.mp4", "cannot follow"),
        ("device.mp4", "not a regular"),
        ("itself.mp4", "cannot follow"),
        ("pipe.mp4", "not a regular"),
    ]


def test_a_missing_empty_or_unreadable_source_leaves_nothing_behind(tmp_path, out):
    for name in ("empty", "bad"):
        (tmp_path / name).mkdir()
    (tmp_path / "bad/x.mp4").write_text("<html>")
    for name, words in (
        ("missing", "No such file"),
        ("empty", "no videos"),
        ("bad", "not a video"),
    ):
        with pytest.raises(fs.FrameStoreError, match=words):
            fs.build(tmp_path / name, out / "deeper")
        assert not out.exists()


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": "big"},
        {"size": "1x2x3"},
        {"size": 20_000},
        {"size": "16000x16000"},
        {"fit": "pad"},
        {"fit": "zoom"},
        {"fps": 0},
        {"fps": float("inf")},
        {"codec": "png"},
        {"quality": 90},
        {"quality": 101, "codec": "jpeg"},
        {"workers": 0},
        {"include": ""},
        {"exclude": [3]},
        {"shard_size": "1 parsec"},
        {"only_listed": True},
        {"overwrite": True, "repair": True},
    ],
    ids=repr,
)
def test_a_bad_option_is_named_and_nothing_is_written(options, videos, out):
    with pytest.raises(ValueError, match="--" + next(iter(options)).replace("_", "-")):
        fs.build(videos, out, **options)
    assert not out.exists()


@pytest.mark.parametrize("url", ["s3://bucket/x", Path("gs://bucket/x"), "simplecache::s3://b/x"])
def test_a_url_is_refused_and_makes_no_folder(url, videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fs.OptionError, match=r"STORE .*URL.*Build on a disk, then copy"):
        fs.build(videos, url)
    with pytest.raises(fs.OptionError, match=r"SOURCE .*URL"):
        fs.build(Path(url), "out")  # As a str, it would be opened as a store.
    assert not os.listdir()


def test_files_that_are_not_taken_are_counted(source, out):
    (source / "a/notes.txt").touch()
    report = fs.build(source, out, size=16, include=["a/*", "c/*"], exclude="*1.mp4", quiet=True)
    assert [video.key for video in fs.FrameStore(out)] == ["a/0.mp4", "c/4.mp4"]
    assert report.passed_over == {".mp4": 3, ".txt": 1}
    assert "Passed over: 3 .mp4, 1 .txt." in str(report)


def test_a_dry_run_foresees_the_store_and_writes_nothing(videos, out):
    foreseen = fs.build(videos, out, size=32, fps=5, dry_run=True)
    assert not out.exists()
    real = fs.build(videos, out, size=32, fps=5, quiet=True)
    assert (foreseen.frames, foreseen.bytes, foreseen.sizes) == (
        real.frames,
        real.bytes,
        real.sizes,
    )


@pytest.mark.parametrize("quality", [40, 90])
def test_the_jpeg_estimate_follows_the_pictures(quality, source, out):
    noise = np.random.default_rng(0).integers(0, 256, (60, 64, 96, 3))
    cards.encode(source / "noise.mp4", noise)
    report = fs.build(source, out, size="native", codec="jpeg", quality=quality, quiet=True)
    assert report.estimated_bytes == pytest.approx(report.bytes, rel=0.3)


def test_a_build_that_cannot_fit_is_refused_with_the_flags_that_shrink_it(videos, out, monkeypatch):
    usage = shutil.disk_usage(videos)._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(fs.FrameStoreError) as caught:
        fs.build(videos, out, size=200, fps=1000)
    assert caught.match(r"needs about 2\.3 GiB.*\n.*--codec h264 \(about .*--size.*--fps")
    assert not out.exists()


def test_a_raw_store_beyond_memory_is_told_with_the_other_codecs_sizes(videos, out, monkeypatch):
    assert not fs.build(videos, out, size="native", dry_run=True, quiet=True).other_codecs
    monkeypatch.setattr("framestore.ingest.estimate.memory", lambda: 1 << 20)
    report = fs.build(videos, out, size="native", dry_run=True, quiet=True)
    assert "machine's memory" in str(report) and "with --codec h264" in str(report)
    assert "with --codec jpeg" in cards.run("build", videos, out, "--size=native").stderr
    jpeg = fs.build(videos, out, size="native", codec="jpeg", overwrite=True, quiet=True)
    assert report.other_codecs["jpeg"] == pytest.approx(jpeg.bytes, rel=0.2)
    assert not jpeg.other_codecs


def test_a_frame_past_the_limit_is_refused_before_it_is_decoded(source, out):
    (source / "huge.y4m").write_text("YUV4MPEG2 W16386 H16 F25:1 Ip C420\nFRAME\n" + "x" * 400_000)
    [problem] = fs.build(source, out, size=16, quiet=True).failed
    assert problem["key"] == "huge.y4m" and "limit is 16,384 a side" in problem["reason"]


def test_strict_fails_on_a_bad_or_a_damaged_video(source, out):
    for name in ("empty.mp4", "cut.webm"):
        bad = Path(shutil.copy(cards.ROOT / "tests/sources/cases" / name, source))
        with pytest.raises(fs.FrameStoreError, match=f"--strict stopped the build: '{name}'"):
            cards.build(source, out, strict=True)
        assert not (out / "manifest.json").exists()
        bad.unlink()
    assert len(cards.build(source, out, strict=True)) == 5
    cards.assert_tidy(out)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("echo $$ > PID; exec sleep 60", "ffmpeg stalled: no frame for 2 s"),
        ("echo $$ > PID; kill -SEGV $$", "ffmpeg crashed"),
        ("echo $$ > PID; echo out of luck >&2; exit 1", "ffmpeg could not decode it: out of luck"),
    ],
)
def test_an_ffmpeg_that_stalls_or_fails_costs_one_video(
    action, reason, videos, tmp_path, out, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRAMESTORE_STALL_SECONDS", "2")
    monkeypatch.setenv("FRAMESTORE_FFMPEG", cards.wrapped_ffmpeg(tmp_path, "b/3.mp4", action))
    report = fs.build(videos, out, size=16, quiet=True)
    assert report.videos == 4 and report.failed[0]["reason"].startswith(reason)
    assert not cards.is_running(int((tmp_path / "PID").read_text()))


@pytest.mark.one_codec
def test_a_video_that_fails_midway_leaves_its_shard_whole(tmp_path, out, monkeypatch, codec):
    source = tmp_path / "source"
    cards.video(source / "long.mp4", 400)  # So that the short ones share a shard.
    for n in range(3):
        cards.video(source / f"{n}.mp4", 3, first=10 * n)
    action = f'"{cards.BUNDLED}" "$@"; exit 1'
    monkeypatch.setenv("FRAMESTORE_FFMPEG", cards.wrapped_ffmpeg(tmp_path, "/1.mp4", action))
    store = cards.build(source, out, codec=codec)
    assert store.table["start"].to_pylist() == [
        0,
        max(3, store.table["chunk_frames"][0].as_py()),
        0,
    ]
    assert cards.numbers(store["2.mp4"][:]) == [20, 21, 22]
    assert cards.run("verify", out).returncode == 0


def test_an_old_ffmpeg_on_the_path_is_passed_over_but_a_named_one_is_refused(tmp_path, monkeypatch):
    old = tmp_path / "ffmpeg"
    old.write_text("#!/bin/sh\necho libavfilter 9.12.100\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("FRAMESTORE_FFMPEG", raising=False)
    assert ffmpeg_binary.find() == cards.BUNDLED
    monkeypatch.setenv("FRAMESTORE_FFMPEG", str(old))
    with pytest.raises(fs.FrameStoreError, match=r"older than 7\.1"):
        ffmpeg_binary.find()


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "shards/0.tar", "index-1.parquet"])
def test_a_folder_that_is_no_store_is_never_touched(name, videos, out):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("{}")
    before = cards.files(out)
    with pytest.raises(fs.FrameStoreError, match="not a store"):
        fs.build(videos, out, overwrite=True)
    assert cards.files(out) == before


def test_overwrite_deletes_only_the_stores_own_files(videos, copied):
    old, shard = fs.FrameStore(copied), cards.frames_file(copied, 0).parents[1]
    mine = [copied / "notes.txt", copied / "shards/notes.txt", shard / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    assert cards.build(videos, copied, size=16, overwrite=True)[0].shape == (41, 16, 24, 3)
    assert all(path.read_text() == "mine" for path in mine)
    assert len(cards.files(copied)) == 2 + 5 * 7 + len(mine)
    with pytest.raises(fs.FrameStoreError, match="overwritten"):
        old[1][0]


def test_overwrite_replaces_a_store_that_no_longer_opens(videos, copied):
    (copied / "manifest.json").write_text("oops")
    with pytest.raises(fs.FrameStoreError, match="--overwrite"):
        fs.build(videos, copied)
    assert len(cards.build(videos, copied, overwrite=True)) == 5
    cards.assert_tidy(copied)
