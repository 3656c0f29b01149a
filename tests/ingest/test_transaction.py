"""What a store holds is kept, unless a command asks for it to go; then one warning counts it."""

import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import cards
import framestore as fs
import originals

CLIP = originals.frames(2, size=(24, 16))


def video(folder, key, first=0, **sidecars):
    """A folder of two images, and the text of each sidecar by suffix."""
    for n in range(2):
        originals.image(folder / key / f"{n}.png", cards.card(first + n, 24, 16))
    for suffix, content in sidecars.items():
        (folder / f"{key}.{suffix}").write_text(content)
    return folder


def build(source, store, **options):
    """Returns the warnings."""
    if isinstance(source, Path) and not (source / "manifest.json").exists():
        options["images"] = 10
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fs.FrameStoreWarning)
        fs.build(source, store, size="native", workers=1, quiet=True, **options)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def held(folder):
    """Each video's label, split, members of meta and arrays, by (key, name)."""
    store, found = fs.FrameStore(folder), {}
    for stored, (key, label, split) in zip(store, originals.named(store)):
        arrays = {name: rows.tolist() for name, rows in stored.arrays.items()}
        values = {"label": label, "split": split} | stored.meta | arrays
        found |= {(key, name): value for name, value in values.items() if value is not None}
    return found


def update(folder, key, label=None, split=None, **meta):
    fs.update(folder, [{"key": key, "label": label, "split": split, **meta}])


def table(folder, content):
    (folder / "labels.csv").write_text(content)
    return folder / "labels.csv"


def test_a_second_copy_keeps_the_split_and_meta_that_its_source_lacks(tmp_path, out):
    source, first = video(tmp_path / "in", "owl/1"), tmp_path / "first"
    build(source, first)
    with fs.Writer(first) as writer:
        writer.add("run", CLIP, fps=10)
    build(fs.FrameStore(first).annotate([{"video": "owl/1", "note": "at dusk"}]), out)
    update(out, "owl/1", split="val")
    assert build(first, out) == [] and len(fs.FrameStore(out)) == 2
    assert (held(out)["owl/1", "split"], held(out)["owl/1", "note"]) == ("val", "at dusk")


def test_a_copy_loses_a_label_with_its_source_and_says_so(tmp_path, out):
    source, first = video(video(tmp_path / "in", "owl/1"), "owl/2"), tmp_path / "first"
    build(source, first)
    build(first, out)
    build(source, first, labels=table(tmp_path, "video,label\nowl/2,hawk\n"))
    [warning] = build(first, out)
    assert warning == "1 video will lose a label: 'owl/1'. A copy takes the labels of SOURCE."
    assert held(out) == {("owl/2", "label"): "hawk"}


def test_a_sidecar_takes_away_only_what_it_gave_its_own_video(tmp_path, out):
    listed, texts = video(tmp_path / "listed", "a"), video(tmp_path / "texts", "b", txt="hoot")
    tagged = video(tmp_path / "tagged", "c", json='{"note": "c", "txt": "c"}')
    build(listed, out, labels=table(tmp_path, "video,label,note\na,owl,listed\n"))
    build(tagged, out, sidecars="json")
    build(texts, tmp_path / "other", sidecars="txt")
    build(tmp_path / "other", out)
    before = held(out)
    assert build(listed, out) == build(texts, out) == [] and held(out) == before
    (tagged / "c.json").unlink()
    [warning] = build(tagged, out)
    assert warning.startswith("1 video will lose meta ('note', 'txt'): 'c'. A sidecar changed")
    assert held(out) == {("a", "label"): "owl", ("a", "note"): "listed", ("b", "txt"): "hoot"}


def test_a_copy_knows_which_sidecar_gave_what(tmp_path, out):
    source = video(tmp_path / "in", "a", txt="hoot")
    build(source, tmp_path / "first", sidecars="txt")
    build(tmp_path / "first", out)
    (source / "a.txt").unlink()
    assert len(build(source, out)) == 1 and held(out) == {}


def test_arrays_from_a_merge_outlast_builds_that_do_not_look_for_them(tmp_path, out):
    source = video(tmp_path / "in", "a")
    np.save(source / "a.action.npy", [4, 5])
    build(source, tmp_path / "first", sidecars="action.npy")
    build(video(tmp_path / "other", "b"), out)
    build(tmp_path / "first", out)
    before = cards.files(out)
    assert build(source, out) == [] and cards.files(out) == before

    np.save(source / "a.reward.npy", [0, 1])
    report = fs.build(source, out, images=10, sidecars="reward.npy", quiet=True)
    assert "add action.npy to --sidecars" in report.failed[0]["reason"]
    assert held(out) == {("a", "action"): [4, 5]}
    assert build(source, out, sidecars="action.npy,reward.npy") == []
    assert held(out) == {("a", "action"): [4, 5], ("a", "reward"): [0, 1]}

    (source / "a.action.npy").unlink()
    for dry_run in (True, False):
        [warning] = build(source, out, dry_run=dry_run)
        assert warning.startswith("1 video will lose arrays ('action'): 'a'. A video that changed")
    assert held(out) == {("a", "reward"): [0, 1]}


@pytest.mark.parametrize("option", ["labels", "add_labels"])
def test_label_files_warn_once_of_all_that_listed_videos_lose(option, tmp_path, out):
    source = video(tmp_path / "in", "a", txt="hoot")
    first = table(tmp_path, "video,label,split,note\na,owl,val,at dusk\n")
    build(source, out, labels=first, sidecars="txt")
    second = {option: table(tmp_path, "video,label,score\na,hawk,high\n")}
    before = cards.files(out)
    foreseen = build(source, out, dry_run=True, **second)
    assert cards.files(out) == before
    [warning] = build(source, out, **second)
    assert "1 video will lose a split: 'a'. 1 video will lose meta ('note'): 'a'." in warning
    assert foreseen == [warning]
    assert held(out) == {("a", "label"): "hawk", ("a", "score"): "high", ("a", "txt"): "hoot"}


def test_overwrite_warns_of_what_the_new_store_lacks_and_of_nothing_else(tmp_path, out):
    shutil.copytree(cards.ROOT / "tests/format/version_2/raw", out)
    source = video(tmp_path / "in", "owl/1")
    [warning] = build(source, out, overwrite=True)
    for loss in ("a label", "a split", "sound", "meta ('txt')", "arrays ('action')"):
        assert f"will lose {loss}: '" in warning
    assert build(source, out, overwrite=True) == []


def test_a_warning_that_is_an_error_stops_the_commit(tmp_path, out):
    source = video(tmp_path / "in", "a", txt="hoot")
    build(source, out, sidecars="txt")
    (source / "a.txt").unlink()
    with pytest.raises(fs.FrameStoreWarning):
        fs.build(source, out, images=10, quiet=True)
    assert held(out) == {("a", "txt"): "hoot"}


@pytest.mark.parametrize("through_a_copy", [False, True])
def test_an_update_lasts_until_its_source_changes(through_a_copy, tmp_path, out):
    source = video(tmp_path / "in", "owl/1", json='{"note": "old", "n": 1}')

    def build_again(**options):
        if not through_a_copy:
            return build(source, out, sidecars="json", **options)
        return build(source, tmp_path / "first", sidecars="json", **options) + build(
            tmp_path / "first", out
        )

    build_again()
    update(out, "owl/1", label="hawk", note="mine", extra=2)
    updated = {"label": "hawk", "note": "mine", "n": 1, "extra": 2}
    for _ in range(2):
        assert build_again() == []
        assert held(out) == {("owl/1", name): value for name, value in updated.items()}
    (source / "owl/1.json").write_text('{"note": "new", "n": 1}')
    build_again()
    assert (held(out)["owl/1", "note"], held(out)["owl/1", "label"]) == ("new", "hawk")
    build_again(add_labels=table(tmp_path, "video,label\nowl/1,kite\n"))
    assert held(out)["owl/1", "label"] == "kite"


def test_an_update_to_what_is_stored_writes_nothing(tmp_path, out):
    build(video(tmp_path / "in", "owl/1", txt="hoot"), out, sidecars="txt")
    before = cards.files(out)
    update(out, "owl/1", label="owl", txt="hoot")
    assert cards.files(out) == before


@pytest.mark.parametrize("strict", [False, True])
def test_a_refused_repair_from_a_smaller_copy_leaves_nothing_to_accept(strict, tmp_path, out):
    source, small = video(tmp_path / "in", "a"), tmp_path / "small"
    build(source, out)
    before = cards.contents(fs.FrameStore(out))
    fs.build(out, small, size=8, quiet=True)
    exact = shutil.copytree(out, tmp_path / "exact")
    cards.flip(cards.frames_file(out, 0), 0)
    assert fs.build(exact, out, repair=True, dry_run=True, quiet=True).decoded == 1
    with pytest.raises(fs.BuildError, match=r"another size|could not be repaired"):
        build(small, out, repair=True, strict=strict)
    build(source, out, repair=True)
    assert cards.contents(fs.FrameStore(out)) == before and originals.intact(out)


def test_the_shards_of_an_unfinished_copy_do_not_pass_for_the_videos(tmp_path, out):
    source, small = video(video(tmp_path / "in", "a"), "b"), tmp_path / "small"
    fs.build(source, small, images=10, size=8, quiet=True)
    cards.flip(cards.frames_file(small, 1), 0)
    with pytest.raises(fs.BuildError, match="--strict"):
        build(small, out, strict=True)
    with pytest.raises(fs.BuildError, match="unfinished build"):
        build(source, out)


def test_a_writers_video_is_no_files_earlier_state_even_in_a_lossy_copy(tmp_path, out):
    with fs.Writer(tmp_path / "first") as writer:
        writer.add("a", CLIP, fps=10)
    build(tmp_path / "first", out, codec="jpeg")
    with pytest.raises(fs.BuildError, match="Pass --prefix"):
        build(video(tmp_path / "in", "a", first=9), out)


KEYS, STORES = st.sampled_from(["owl/1", "kite/2"]), st.sampled_from(["one", "two"])


class Commands(RuleBasedStateMachine):
    """Two stores of one folder of videos, which are built, copied, relabelled and updated."""

    @initialize()
    def start(self):
        self.root = Path(tempfile.mkdtemp())
        self.source = video(self.root / "in", "owl/1", txt="hoot", json='{"note": 0}')
        video(self.source, "kite/2", txt="mew")
        np.save(self.source / "kite/2.action.npy", [1, 2])
        build(self.source, self.root / "one", sidecars="txt,action.npy")
        build(self.source, self.root / "two", sidecars="json", include="owl/*")
        self.stale = set()  # The stores that have not seen the sidecars as they are now.

    def teardown(self):
        shutil.rmtree(self.root)

    def check(self, source, name, may_lose, **options):
        before = held(self.root / name)
        try:
            messages = build(source, self.root / name, **options)
        except (fs.BuildError, fs.InputError):
            assert held(self.root / name) == before
            return
        lost = before.keys() - held(self.root / name).keys()
        assert all(may_lose(what) for _, what in lost)
        warned = [message for message in messages if "will lose" in message]
        assert len(warned) == bool(lost)
        assert all(repr(key) in warned[0] and what in warned[0] for key, what in lost)

    @rule(name=STORES)
    def build_plainly(self, name):
        self.check(self.source, name, lambda what: name in self.stale and what in ("txt", "note"))
        self.stale.discard(name)

    @rule(name=STORES, annotated=st.booleans())
    def copy(self, name, annotated):
        source = fs.FrameStore(self.root / ("one" if name == "two" else "two"))
        if annotated:
            source = source.annotate([{"video": "owl/1", "caption": "an owl"}])
        self.check(source, name, lambda what: what == "label")
        self.stale.add(name)

    @rule(
        name=STORES, key=KEYS, option=st.sampled_from(["labels", "add_labels"]), rich=st.booleans()
    )
    def relabel(self, name, key, option, rich):
        rows = f"video,label,split,note\n{key},x,val,n\n" if rich else f"video,label\n{key},y\n"
        self.check(
            self.source, name, lambda what: what != "action", **{option: table(self.root, rows)}
        )

    @rule(name=STORES)
    def correct(self, name):
        update(self.root / name, "owl/1", split="test", checked=True)

    @rule(key=KEYS, suffix=st.sampled_from(["txt", "json"]))
    def delete_or_write_a_sidecar(self, key, suffix):
        path = self.source / f"{key}.{suffix}"
        if path.exists():
            path.unlink()
        else:
            path.write_text('{"note": 1}')
        self.stale |= {"one", "two"}


TestNoSequenceOfCommandsLosesAnythingInSilence = Commands.TestCase
TestNoSequenceOfCommandsLosesAnythingInSilence.settings = settings(
    max_examples=8, stateful_step_count=10
)
