"""The choice among the files of one Kinetics clip."""

import shutil

import pytest

import cards
import framestore as fs

NAME = "abcdefghijk_000000_000010.mp4"
COPIES = [f"replacement/replacement_for_corrupted_k400/{NAME}", f"train/{NAME}"]
CASES = {"whole": "plain.mp4", "warned": "damaged.mp4", "broken": "no_moov.mp4"}


@pytest.mark.parametrize(
    ("states", "taken"),
    [("whole broken", 0), ("broken whole", 1), ("broken warned", 1), ("whole whole", 0)],
)
def test_the_replacement_is_stored_unless_it_fails_its_probe(
    states, taken, tmp_path, out, monkeypatch
):
    source, labels, log = tmp_path / "k400", tmp_path / "train.csv", tmp_path / "log"
    for key, state in zip(COPIES, states.split()):
        (source / key).parent.mkdir(parents=True)
        shutil.copy(cards.ROOT / "tests/sources/cases" / CASES[state], source / key)
    labels.write_text("label,youtube_id,time_start,time_end,split\nzumba,abcdefghijk,0,10,train\n")
    ffmpeg = cards.wrapped_ffmpeg(tmp_path, NAME, f'echo >> "{log}"')
    monkeypatch.setenv("FRAMESTORE_FFMPEG", ffmpeg)
    for _ in range(2):
        report = fs.build(source, out, size=16, labels=labels, quiet=True)
        assert [(v.key, v.label, v.split) for v in fs.FrameStore(out)] == [
            (COPIES[taken], 0, "train")
        ]
        assert (report.failed, len(log.read_text())) == ([], 1)


def test_a_replacement_that_comes_later_is_not_stored_beside_the_first(tmp_path, out):
    labels = tmp_path / "train.csv"
    labels.write_text("label,youtube_id,time_start,time_end\nzumba,abcdefghijk,0,10\n")
    for key in reversed(COPIES):
        cards.video(tmp_path / "k400" / key, 2)
        assert [v.key for v in cards.build(tmp_path / "k400", out, labels=labels)] == COPIES[1:]
