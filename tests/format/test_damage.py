"""A store that is not as it was written gives an error, never a crash or other pixels."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cards
import framestore as fs
from framestore.common.names import digest
from framestore.format import index, manifest, snapshot
from framestore.reports.summary import describe, lines
from framestore.storage.local import LocalStorage
from framestore.store.integrity import verify


def test_a_path_that_is_no_store_says_how_to_make_one(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "missing", tmp_path / "file"):
        with pytest.raises(fs.FrameStoreError, match=r"is not a store.*framestore build"):
            fs.FrameStore(path)


def test_a_newer_format_asks_for_an_upgrade_and_is_never_overwritten(copied, videos):
    (copied / "manifest.json").write_text('{"format_version": 5}')
    for action in (lambda: fs.FrameStore(copied), lambda: fs.build(videos, copied, overwrite=True)):
        with pytest.raises(fs.FrameStoreError, match=r"version 5.*Upgrade"):
            action()


@pytest.mark.parametrize("content", ["", "[]", "{}", "null", '{"format_version": "1"}', "[" * 9999])
def test_a_damaged_manifest_is_named(content, copied):
    (copied / "manifest.json").write_text(content)
    with pytest.raises(fs.FrameStoreError, match=r"manifest\.json.* is damaged"):
        fs.FrameStore(copied)


def test_an_edited_manifest_or_index_is_refused(copied):
    path = copied / "index-1.parquet"
    pq.write_table(pq.read_table(path).slice(1), path)
    with pytest.raises(fs.FrameStoreError, match=r"index-1\.parquet.* edited"):
        fs.FrameStore(copied)
    fields = json.loads((copied / "manifest.json").read_text())
    (copied / "manifest.json").write_text(json.dumps(fields | {"classes": ["b", "a", "c"]}))
    with pytest.raises(fs.FrameStoreError, match=r"manifest\.json.* edited"):
        fs.FrameStore(copied)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("shard", "../../other"),
        ("start", -1),
        ("start", 10**6),
        ("start", 2**63 - 1),
        ("frames", 0),
        ("frames", 200),
        ("height", 65),
        ("label", 3),
        ("shard_frames", 0),
        ("shard_bytes", 99),
        ("chunk_frames", 0),
        ("arrays", '{"../../x": {"dtype": "uint8", "shape": []}}'),
    ],
)
def test_an_index_that_lies_with_a_right_checksum_reads_nothing(column, value, copied):
    table = pq.read_table(copied / "index-1.parquet")
    data = index.encode(
        pa.Table.from_pylist([table.to_pylist()[0] | {column: value}], index.SCHEMA)
    )
    (copied / "index-1.parquet").write_bytes(data)
    forged = replace(manifest.read(LocalStorage(copied)), index_checksum=digest(data))
    (copied / "manifest.json").write_bytes(forged.encode())
    with pytest.raises(fs.FrameStoreError):
        fs.FrameStore(copied)[0][-1]


def test_a_manifest_cannot_point_outside_the_store(copied):
    shutil.copy(copied / "index-1.parquet", copied.parent)
    forged = replace(manifest.read(LocalStorage(copied)), index="../index-1.parquet")
    (copied / "manifest.json").write_bytes(forged.encode())
    with pytest.raises(fs.FrameStoreError, match="damaged"):
        fs.FrameStore(copied)


@pytest.mark.parametrize("already_open", [False, True])
@pytest.mark.parametrize("change", [-5000, -1, 1])
def test_a_shard_of_the_wrong_length_is_an_error(change, already_open, copied):
    store, path = fs.FrameStore(copied), cards.frames_file(copied, 0)
    if already_open:
        store[0][0]
    os.truncate(path, max(path.stat().st_size + change, 1))
    with pytest.raises(fs.FrameStoreError, match=r"(?s)length.*--repair"):
        store[0][-1]
    assert cards.numbers(store[1][0]) == 7


READ_ERRORS = {
    "removed": os.unlink,
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "first bit": lambda path: cards.flip(path, 0),
    "last bit": lambda path: cards.flip(path, path.stat().st_size - 1),
}


@pytest.mark.parametrize("harm", READ_ERRORS)
def test_verify_finds_harm_to_any_file_of_a_shard(harm, copied):
    shard = cards.frames_file(copied, 3).parents[1]
    paths = [shard / name for name in cards.files(shard)]
    assert len(paths) == 7
    for path in paths:
        whole = path.read_bytes()
        READ_ERRORS[harm](path)
        found = verify(snapshot.Snapshot(LocalStorage(copied))).damaged
        assert [problem["key"] for problem in found] == ["b/3.mp4"], path
        path.write_bytes(whole)
    assert verify(snapshot.Snapshot(LocalStorage(copied))).damaged == []


def test_an_unknown_codec_is_refused_and_never_read_as_raw(copied, videos):
    found = manifest.read(LocalStorage(copied))
    later = replace(found, settings=replace(found.settings, codec="av2", group=None))
    (copied / "manifest.json").write_bytes(later.encode())
    for action in (lambda: fs.FrameStore(copied), lambda: fs.build(videos, copied)):
        with pytest.raises(fs.StoreError, match=r"codec 'av2'.*Upgrade"):
            action()


def test_a_damaged_table_of_offsets_never_gives_another_frame(copied, store):
    path, expected = cards.frames_file(copied, 4), store[4][:]
    whole = path.read_bytes()
    for back in range(1, 4 + 16 * 8 + 1):
        cards.flip(path, len(whole) - back)
        with suppress(fs.StoreError):
            assert (fs.FrameStore(copied)[4][:] == expected).all()
        path.write_bytes(whole)


@pytest.mark.parametrize("harm", ["removed", "halved"])
@pytest.mark.parametrize("name", ["frames/c.0.0.0.0", "time/c.0"])
def test_inspect_shows_a_store_that_is_half_copied(name, harm, copied):
    assert describe(fs.FrameStore(copied))["damaged"] == []
    READ_ERRORS[harm](cards.frames_file(copied, 3).parents[1] / name)
    summary = describe(fs.FrameStore(copied))
    assert [problem["key"] for problem in summary["damaged"]] == ["b/3.mp4"]
    assert any(line.startswith("DAMAGED      1 video cannot be read") for line in lines(summary))
