"""Building into a store of an earlier format, or with the columns of a later release."""

import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cards
import framestore as fs
import originals
from framestore.common.names import digest
from framestore.format import index


@pytest.fixture(params=["raw", "jpeg"])
def old(request, tmp_path):
    return shutil.copytree(cards.ROOT / "tests/format/version_1" / request.param, tmp_path / "old")


def version(folder):
    return json.loads((folder / "manifest.json").read_text())["format_version"]


def test_a_build_that_stores_nothing_leaves_it_byte_for_byte(old, tmp_path, capsys):
    (tmp_path / "empty.mp4").touch()
    before = cards.files(old)
    assert len(fs.build(tmp_path / "empty.mp4", old).failed) == 1
    assert cards.files(old) == before and "version" not in capsys.readouterr().err


def test_an_append_makes_it_version_4_and_keeps_the_old_shards(old, tmp_path, capsys):
    shards, videos = cards.files(old / "shards"), cards.contents(fs.FrameStore(old))
    fs.build(cards.video(tmp_path / "new.mp4", 4, first=20), old)
    assert version(old) == 4 and "now has format version 4" in capsys.readouterr().err
    assert shards.items() < cards.files(old / "shards").items()
    store = fs.FrameStore(old)
    assert cards.contents(store)[:2] == videos and cards.numbers(store[2][:]) == [20, 22]
    assert [video.source_size for video in store] == [None, None, (64, 96)]
    assert cards.run("verify", old).returncode == 0


def rewrite(folder, table, **changes):
    """Give a store this index and these members of its manifest, with right checksums."""
    manifest = json.loads((folder / "manifest.json").read_text()) | changes
    (folder / manifest["index"]).write_bytes(data := index.encode(table))
    manifest["index_checksum"] = digest(data)
    del manifest["checksum"]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": digest(manifest)}))


@pytest.mark.parametrize("number", [2, 3])
def test_an_older_store_is_compared_at_its_files_ends_and_keeps_its_values(number, tmp_path, out):
    source = originals.images(tmp_path / "in/a", range(2)).parent
    (source / "a.txt").write_text("hoot")
    table = cards.build(source, out, images=10, sidecars="txt").table
    rewrite(out, table, format_version=number, commits=[])
    before = cards.files(out)
    os.utime(source / "a/0.png", (5, 5))
    (source / "a.txt").write_text("mew")
    assert fs.build(source, out, images=10, quiet=True).differing == ["a"]
    assert cards.files(out) == before
    assert cards.build(source, out, images=10, replace=True)[0].meta == {"txt": "mew"}
    originals.images(source / "a", range(2), first=9)
    with pytest.raises(fs.BuildError, match="--replace"):
        fs.build(source, out, images=10)


@pytest.mark.parametrize("replace", [False, True])
def test_what_version_3_removed_and_corrected_survives_a_build(replace, tmp_path, out):
    source = originals.images(tmp_path / "in/a", range(2)).parent
    originals.images(source / "b", range(2))
    (source / "a.txt").write_text("wrong")
    table = cards.build(source, out, images=10, sidecars="txt").table.drop_columns("meta")
    columns = {
        "meta": ['{"txt": "corrected"}', None],
        "sidecar_members": ['{"txt": ["txt"]}', None],
        "updated": [json.dumps({"meta.txt": digest("wrong")}), None],
        "removed": [None, True],
    }
    known = dict(zip(table.column_names, table))
    schema = pa.schema([*table.schema, *pa.table(columns).schema])
    rewrite(out, pa.table(known | columns, schema), format_version=3)
    originals.images(source / "c", range(2))
    for _ in range(2):
        assert fs.build(source, out, images=10, replace=replace, quiet=True).differing == []
        held = [(video.key, video.meta) for video in fs.FrameStore(out)]
        assert held == [("a", {"txt": "corrected"}), ("c", {})]


def test_label_files_leave_what_the_sidecars_of_version_2_gave(tmp_path, out):
    shutil.copytree(cards.ROOT / "tests/format/version_2/raw", out)
    (tmp_path / "list.csv").write_text("path,label\ntrain/a/0.mkv,c\n")
    new = cards.video(tmp_path / "new.mp4", 2)
    store = cards.build(new, out, add_labels=tmp_path / "list.csv")
    assert (store[0].label, store[0].meta, version(out)) == (2, {"txt": "000"}, 4)
    assert originals.intact(out)


def test_unknown_columns_are_passed_over_and_every_commit_keeps_them(source, copied, store):
    table = pq.read_table(copied / "index-1.parquet")
    later = pa.field("later", pa.int64(), nullable=False)
    rewrite(copied, table.add_column(1, later, pa.array(range(5))))
    assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)
    cards.video(source / "a/1.mp4", 2)
    cards.build(source, copied, replace=True)
    with fs.Writer(copied) as writer:
        writer.add("run", originals.frames(2), fps=10)
    assert pq.read_table(copied / "index-3.parquet")["later"].to_pylist() == [0, 1, 2, 3, 4, None]


@pytest.mark.parametrize("column", ["frames", "sidecar_digests"])
def test_a_known_column_of_another_type_is_damage(column, copied):
    table = pq.read_table(copied / "index-1.parquet").drop_columns(column)
    rewrite(copied, table.append_column(column, pa.array([0.5] * 5)))
    with pytest.raises(fs.StoreError, match="damaged"):
        fs.FrameStore(copied)
