"""What other programs see of a store."""

import fcntl
import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorstore
import xarray
import zarr

import cards
import framestore as fs
from framestore.common.shapes import Size
from framestore.format import codecs, disk
from framestore.format.contents import Column
from framestore.format.writer import ShardWriter

RAW = codecs.named("raw", {})


def rows(folder):
    return pq.read_table(folder / json.loads((folder / "manifest.json").read_text())["index"])


def test_stock_zarr_reads_every_video(built, store):
    for video, row in zip(store, rows(built).to_pylist(), strict=True):
        group = zarr.open_group(built / "shards" / row["shard"], mode="r")
        part = slice(row["start"], row["start"] + row["frames"])
        assert np.array_equal(group["frames"][part], video[:])
        assert np.array_equal(group["time"][part], video.times)
        assert np.array_equal(group["source_frame"][part], video.source_frames)


def test_zarr_finds_the_jpeg_codec_without_an_import_of_framestore(built):
    code = "import sys, zarr; print(zarr.open_array(sys.argv[1], mode='r')[3].sum())"
    found = cards.python(code, cards.frames_file(built, 0).parent, cwd=built)
    assert int(found) == fs.FrameStore(built)[0][3].sum()


def test_xarray_opens_a_shard(built, store):
    shard = cards.frames_file(built, 0).parents[1]
    opened = xarray.open_zarr(shard, consolidated=False, chunks=None)
    assert opened["frames"].dims == ("frame", "y", "x", "rgb")
    assert np.array_equal(opened["frames"][:41], store[0][:])
    assert np.array_equal(opened["time"][:41], store[0].times)


def test_arrays_and_sound_lie_beside_the_frames_and_a_failed_video_leaves_nothing(tmp_path):
    def frames(count):
        return [(np.zeros((1, 1, 3), np.uint8), n / 10, n) for n in range(count)]

    arrays = {"move": Column("float32", (2,)), "done": Column("bool")}
    moves, sound = np.arange(10).reshape(5, 2), np.arange(14).reshape(7, 2)
    with ShardWriter(tmp_path / "new", Size(1, 1), RAW, arrays=arrays, channels=2) as writer:
        writer.add(frames(2), {"move": [moves[:2]], "done": [[0], [1]]}, [sound[:3]])
        with pytest.raises(ValueError, match="1 rows for 4 frames"):
            writer.add(frames(4), {"move": [moves[:1]], "done": [[0] * 4]})
        row = writer.add(frames(3), {"move": [moves[2:]], "done": [[0, 0, 1]]}, [sound[3:]])
        writer.finish(tmp_path / "shard", [], {})
    assert (row["start"], row["audio_start"], row["audio_samples"]) == (2, 3, 4)
    group = zarr.open_group(tmp_path / "shard", mode="r")
    assert np.array_equal(group["arrays/move"], moves) and np.array_equal(group["audio"], sound)
    assert group["arrays/done"][:].tolist() == [False, True, False, False, True]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_no_file_of_a_shard_is_open_when_it_is_renamed(tmp_path, monkeypatch):
    def replace(old, new):
        held.extend(os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
        os.rename(old, new)

    held = []
    monkeypatch.setattr(os, "replace", replace)
    with ShardWriter(tmp_path / "new", Size(1, 1), RAW) as writer:
        writer.add([(np.zeros((1, 1, 3), np.uint8), 0.0, 0)])
        writer.finish(tmp_path / "shard", [], {})
    assert held and not [path for path in held if path.startswith(str(tmp_path.resolve()))]


def test_a_sync_empties_the_drives_cache_where_fsync_does_not(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)  # As on macOS.
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, command: commands.append(command))
    disk.write(tmp_path / "file", b"data")
    disk.sync_folder(tmp_path)
    assert commands == [51, 51]


def test_tensorstore_reads_a_raw_store(videos, out):
    store = cards.build(videos, out)
    shard = cards.frames_file(out, 2).parents[1]
    for name, expected in (("frames", store[2][:]), ("time", store[2].times)):
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(shard / name)}}
        assert np.array_equal(tensorstore.open(spec).result().read().result(), expected)


def test_a_raw_shard_has_these_very_bytes(tmp_path):
    frames = np.arange(12, dtype=np.uint8).reshape(2, 1, 2, 3)
    with ShardWriter(tmp_path / "new", Size(1, 2), RAW) as writer:
        row = writer.add([(frames[0], 0.0, 0), (frames[1], 0.5, 3)])
        writer.finish(tmp_path / "shard", [], {})
    table = "".join(n.to_bytes(8, "little").hex() for n in (0, 6, 6, 6))
    found = (tmp_path / "shard/frames/c.0.0.0.0").read_bytes().hex()
    assert found == "000102030405060708090a0b" + table + "589b908d"
    assert (row["checksum"], row["bytes"]) == ("e7b6a556929f05af", 76)


def test_the_first_of_two_writers_of_a_shard_wins(tmp_path):
    for value in (1, 2):
        with ShardWriter(tmp_path / str(value), Size(1, 1), RAW) as writer:
            writer.add([(np.full((1, 1, 3), value, np.uint8), 0.0, 0)])
            writer.finish(tmp_path / "shard", [], {})
    assert (tmp_path / "shard/frames/c.0.0.0.0").read_bytes()[:3] == b"\1\1\1"


def test_a_store_can_be_moved_and_names_no_absolute_path(copied, store, videos, built):
    moved = shutil.move(copied, copied.with_name("moved"))
    before = cards.files(moved)
    assert cards.contents(fs.FrameStore(moved)) == cards.contents(store)
    assert cards.files(moved) == before
    for path in before:
        data = (moved / path).read_bytes()
        assert os.fsencode(videos) not in data and os.fsencode(built) not in data


@pytest.mark.parametrize("name", ["raw", "jpeg"])
def test_a_store_of_format_version_1_opens_whole(name):
    folder = cards.ROOT / "tests/format/version_1" / name
    store = fs.FrameStore(folder)
    assert [(v.key, v.label, v.split, v.fps) for v in store] == [
        ("train/a/0.mp4", 0, "train", 5),
        ("val/b/1.mp4", 1, "val", 5),
    ]
    assert [cards.numbers(v[:]) for v in store] == [[0, 2, 4], [40, 42]]
    assert store[0].source_frames.tolist() == [0, 2, 4]
    assert store[0].times.tolist() == [0, 0.2, 0.4]
    assert (store.classes, store[1].meta) == (["a", "b"], {"note": "second"})
    assert cards.run("verify", folder).returncode == 0
    assert store[0].source_size is None
    assert json.loads(cards.run("inspect", folder, "--json").stdout)["format_version"] == 1


def test_a_store_of_format_version_2_opens_whole(codec):
    folder = cards.ROOT / "tests/format/version_2" / codec
    store = fs.FrameStore(folder)
    assert [(v.key, v.label, v.split, v.fps, v.meta, v.source_size) for v in store] == [
        ("train/a/0.mkv", 0, "train", 10, {"txt": "000"}, (32, 48)),
        ("val/b/1.mkv", 1, "val", 10, {"txt": "111"}, (32, 48)),
    ]
    assert [cards.numbers(v[:]) for v in store] == [list(range(27)), [40, 41]]
    assert (store.classes, store[0].shape, store[0].audio_rate) == (
        ["a", "b"],
        (27, 20, 24, 3),
        1000,
    )
    assert store[0].times.tolist() == [n / 10 for n in range(27)]
    assert store[0].source_frames.tolist() == list(range(27))
    assert store[1].arrays["action"].tolist() == [[0, 1], [2, 3]]
    assert np.array_equal(store[0].audio * 32768, [np.arange(2700), -np.arange(2700)])
    assert store[1].audio.shape == (2, 0)
    sample = fs.VideoDataset(store, fields=["affine"])[0]
    assert sample["affine"].tolist() == [[0.5, 0, 0], [0, 0.5, 2]]
    group = zarr.open_group(cards.frames_file(folder, 0).parents[1], mode="r")
    assert np.array_equal(group["frames"][:27], store[0][:])
    assert cards.run("verify", folder).returncode == 0


def test_a_store_of_format_version_3_opens_whole(codec):
    folder = cards.ROOT / "tests/format/version_3" / codec
    store = fs.FrameStore(folder)
    assert [(v.key, v.id, v.label, v.split, v.meta) for v in store] == [  # Video 1 was removed.
        ("train/a/0", 0, 0, "train", {"txt": "000"}),
        ("val/b/2", 2, 1, "val", {"txt": "corrected", "score": 0.5}),
    ]
    assert [cards.numbers(v[:]) for v in store] == [list(range(11)), [40, 41]]
    wrist = store.select(camera="wrist")
    assert [cards.numbers(v[:]) for v in wrist] == [list(range(10, 21)), [50, 51]]
    assert (store[0].shape, wrist[0].shape) == ((11, 16, 24, 3), (11, 12, 18, 3))
    assert (store[0].source_size, wrist[0].source_size) == ((16, 24), (12, 18))
    assert store[0].times.tolist() == [n / 10 for n in range(11)]
    assert store[1].arrays["action"].tolist() == [[0, 1], [2, 3]]
    assert list(store[1].arrays["phase"]) == ["reach", "grasp"]
    assert np.array_equal(store[0].audio * 32768, [np.arange(1100)])
    group = zarr.open_group(cards.frames_file(folder, 0).parents[1], mode="r")
    assert np.array_equal(group["cameras/wrist"][:11], wrist[0][:])
    assert cards.run("verify", folder).returncode == 0


def test_a_removed_video_of_format_version_3_can_be_brought_back(out):
    shutil.copytree(cards.ROOT / "tests/format/version_3/h264", out)
    fs.remove(out, "train/a/1", undo=True)
    assert cards.numbers(fs.FrameStore(out)["train/a/1"][:]) == [20, 21]


def test_a_store_of_format_version_4_opens_whole_and_splits_as_it_did(codec):
    """It is a copy of a store with three commits, and then took two segments."""
    folder = cards.ROOT / "tests/format/version_4" / codec
    store = fs.FrameStore(folder)
    assert [(v.key, v.id, v.meta["txt"], seen(v)) for v in store] == [  # Video 1 was removed.
        ("a", 0, "corrected", [0, 1, 2, 10, 11, 12]),
        ("c", 2, "of c", [20, 21, 22, 30, 31, 32]),
        ("d", 3, "of d", [30, 31, 32, 40, 41, 42]),
        ("e", 4, "of e", [41, 42, 51, 52]),  # Its wrist camera starts a frame late.
        ("c#0-2", 5, "of c", [20, 21, 30, 31]),
        ("c#1-3", 6, "of c", [21, 22, 31, 32]),
    ]
    parts = [part.table["key"].to_pylist() for part in store.random_split([0.6, 0.4], 1)]
    assert parts == [["a", "e"], ["c", "d", "c#0-2", "c#1-3"]]
    assert cards.run("verify", folder).returncode == 0


def test_a_store_of_format_version_4_knows_its_sources(tmp_path, out):
    shutil.copytree(cards.ROOT / "tests/format/version_4/raw", out)
    report = fs.build(version_4_source(tmp_path / "in", "abcde"), out, images=10, quiet=True)
    assert (report.decoded, report.removed, report.differing) == (0, 1, [])
    assert fs.FrameStore(out)["a"].meta == {"txt": "corrected"}


def seen(video):
    return [number for camera in video.cameras.values() for number in cards.numbers(camera[:])]


def version_4_source(folder, keys):
    """PPM files, whose bytes depend on no library."""
    for key in keys:
        for camera, first in ("top", 0), ("wrist", 10):
            (folder / key / camera).mkdir(parents=True, exist_ok=True)
            for n in range((key, camera) == ("e", "wrist"), 3):
                pixels = cards.card(10 * "abcde".index(key) + first + n, 24, 16).tobytes()
                (folder / key / camera / f"{n}.png").write_bytes(b"P6 24 16 255\n" + pixels)
        (folder / f"{key}.txt").write_text(f"of {key}")
    return folder
