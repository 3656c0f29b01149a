"""Building into a store that exists."""

import json
import pickle
import shutil

import pytest
from torch.utils.data import DataLoader

import cards
import framestore as fs


def test_nothing_new_decodes_and_writes_nothing_even_from_a_copied_source(source, copied):
    before = cards.files(copied)
    assert fs.build(source, copied, quiet=True).decoded == 0
    assert cards.files(copied) == before


def test_ids_and_class_numbers_stay(source, copied, store):
    cards.video(source / "A/new.mp4", 3, first=60)
    cards.video(source / "a/1.mp4", 4, first=50)
    (source / "b/2.mp4").unlink()
    for dry_run in (True, False):
        report = fs.build(source, copied, replace=True, dry_run=dry_run, quiet=True)
        assert report.decoded == 2 and "1 changed video replaced: a/1.mp4" in str(report)
    grown, before = fs.FrameStore(copied), cards.contents(store)
    assert grown.classes == ["a", "b", "c", "A"]
    assert cards.contents(grown.select(ids=[0, 2, 3, 4])) == before[:1] + before[2:]
    assert (grown[1].key, cards.numbers(grown[1][:])) == ("a/1.mp4", [50, 51, 52, 53])
    assert (grown[5].key, grown[5].label, grown[5].shape) == ("A/new.mp4", 3, (3, 64, 96, 3))
    facts = json.loads(cards.run("inspect", copied, "--json").stdout)
    assert facts["unused_bytes"] == store.table["bytes"][1].as_py()


def test_a_video_that_failed_is_tried_again(source, copied):
    (source / "late.mp4").touch()
    assert len(fs.build(source, copied, quiet=True).failed) == 1
    cards.video(source / "late.mp4", 2)
    report = fs.build(source, copied, quiet=True)
    assert (report.decoded, report.failed, report.videos) == (1, [], 6)


def test_a_source_that_went_bad_keeps_its_stored_frames(source, copied, store):
    (source / "a/0.mp4").write_text("gone")
    assert [p["key"] for p in fs.build(source, copied, quiet=True).failed] == ["a/0.mp4"]
    assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)


def test_another_unicode_form_of_a_name_is_the_same_video(tmp_path, out):
    path = cards.video(tmp_path / "source/caf\xe9/caf\xe9.mp4", 2)
    cards.build(tmp_path / "source", out)
    path.rename(path.with_name("cafe\u0301.mp4")).parent.rename(tmp_path / "source/cafe\u0301")
    report = fs.build(tmp_path / "source", out, quiet=True)
    assert (report.videos, report.decoded, report.classes) == (1, 0, ["caf\xe9"])


@pytest.mark.parametrize(
    ("options", "words"),
    [({"size": 32}, r"--size native.*--size 32"), ({"fps": 5}, r"no --fps.*--fps 5")],
)
def test_a_conflicting_option_is_refused_with_both_values(options, words, source, copied):
    before = cards.files(copied)
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.build(source, copied, **options)
    assert cards.files(copied) == before


def test_a_reader_and_its_later_workers_keep_their_snapshot(source, copied):
    dataset = fs.VideoDataset(fs.FrameStore(copied))
    for first in range(30, 35):  # So many that its index is deleted.
        cards.video(source / "a/0.mp4", 5, first=first)
        cards.video(source / f"{first}.mp4", 2)
        cards.build(source, copied, replace=True)
    dataset = pickle.loads(pickle.dumps(dataset))  # As a spawned worker gets it.
    [batch] = DataLoader(dataset, 9, collate_fn=fs.collate, num_workers=1)
    assert batch["length"].tolist() == [41, 22, 45, 20, 8]
    cards.assert_true_to_its_fields(batch)


def test_only_three_earlier_indexes_are_kept(source, copied, tmp_path):
    for n in range(11):
        (tmp_path / "list").write_text(f"0.mp4 class{n}\n1.mp4 x\n2.mp4 x\n3.mp4 x\n4.mp4 x\n")
        fs.build(source, copied, labels=f"split{n}={tmp_path / 'list'}", quiet=True)
    assert {path.stem for path in copied.glob("index-*")} == {f"index-{n}" for n in range(9, 13)}


def test_a_manifest_from_an_older_copy_costs_no_later_video(source, copied):
    old = (copied / "manifest.json").read_bytes()
    late = cards.video(source / "late.mp4", 2)
    cards.build(source, copied)
    late.unlink()
    (copied / "manifest.json").write_bytes(old)
    before = cards.files(copied)
    with pytest.raises(fs.StoreError, match=r"older than index-2\.parquet"):
        fs.build(source, copied)
    assert cards.files(copied) == before
    (copied / "index-2.parquet").unlink()
    assert len(cards.build(source, copied)) == 5


def test_repair_decodes_just_what_is_damaged(source, copied, store):
    cards.flip(cards.frames_file(copied, 1), 700)
    shutil.rmtree(cards.frames_file(copied, 4).parents[1])
    said = cards.run("verify", copied)
    assert said.returncode == 1 and "--repair" in said.stdout
    assert [line.split(": ")[1] for line in said.stdout.splitlines()[:-1]] == ["a/1.mp4", "c/4.mp4"]
    assert fs.build(source, copied, repair=True, quiet=True).decoded == 2
    assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)
    assert cards.run("verify", copied).returncode == 0


def test_repair_without_the_source_says_so(source, copied):
    cards.flip(cards.frames_file(copied, 1), 700)
    (source / "a/1.mp4").unlink()
    with pytest.raises(fs.FrameStoreError, match=r"could not be repaired: 'a/1\.mp4'"):
        fs.build(source, copied, repair=True, quiet=True)
