"""Building into a store of format version 1."""

import json
import shutil

import pytest

import cards
import framestore as fs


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


def test_an_append_makes_it_version_3_and_keeps_the_old_shards(old, tmp_path, capsys):
    shards, videos = cards.files(old / "shards"), cards.contents(fs.FrameStore(old))
    fs.build(cards.video(tmp_path / "new.mp4", 4, first=20), old)
    assert version(old) == 3 and "now has format version 3" in capsys.readouterr().err
    assert shards.items() < cards.files(old / "shards").items()
    store = fs.FrameStore(old)
    assert cards.contents(store)[:2] == videos and cards.numbers(store[2][:]) == [20, 22]
    assert [video.source_size for video in store] == [None, None, (64, 96)]
    assert cards.run("verify", old).returncode == 0


def test_an_unfinished_build_that_names_only_its_flags_needs_them_again(videos, out, tmp_path):
    (tmp_path / "list").write_text("0.mp4 mine\n")
    cards.build(videos, out, size=16)
    journal = {"build_id": json.loads((out / "manifest.json").read_text())["build_id"]}
    (out / "unfinished-build.json").write_text(json.dumps(journal | {"label_flags": ["--labels"]}))
    (out / "manifest.json").unlink()
    with pytest.raises(fs.BuildError, match="was started with --labels"):
        fs.build(videos, out)
    report = fs.build(videos, out, labels=tmp_path / "list", quiet=True)
    assert (report.decoded, report.classes, report.sizes) == (0, ["mine"], {"24x16": 5})
