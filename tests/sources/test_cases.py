"""One small file for each kind of fault. Each folder's cases.json holds the right answers."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cards
import framestore as fs

FOLDER = Path(__file__).parent / "cases"
CASES = {
    name: case | {"path": answers.with_name(case["file"])}
    for answers in sorted(FOLDER.rglob("cases.json"))
    for name, case in json.loads(answers.read_text()).items()
}
# Windows cannot check these names out, so they are made here, as copies of plain.mp4.
ODD_NAMES = {"take:1.mp4", "100%d done.mp4"}


@pytest.fixture(scope="module")
def all_cases(tmp_path_factory):
    """The report and the store of one build of all the cases."""
    source, out = tmp_path_factory.mktemp("cases"), tmp_path_factory.mktemp("built") / "store"
    for case in CASES.values():
        original = FOLDER / "plain.mp4" if case["file"] in ODD_NAMES else case["path"]
        shutil.copy(original, source / case["file"])
    include = ["*", *(case["file"] for case in CASES.values() if "include" in case)]
    report = fs.build(source, out, size="native", include=include, quiet=True)
    return report, fs.FrameStore(out)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_case_has_its_known_answer(case, all_cases):
    name, (report, store) = case["file"], all_cases
    for kind, all_problems in (("refuse", report.failed), ("warn", report.warnings)):
        problems = [problem for problem in all_problems if problem["key"] == name]
        assert len(problems) == (kind in case)
        assert all(case[kind] in p["reason"] for p in problems)
        assert all(re.search(case.get("says", ""), p["reason"], re.I) for p in problems)
    assert (name in store) == ("refuse" not in case and "ignore" not in case)
    if "warn" in case:
        assert cards.numbers(store[name][:5]) == [0, 1, 2, 3, 4]
    if "frames" in case:
        video = store[name]
        assert video.shape == (case["frames"], case["height"], case["width"], 3)
        assert cards.numbers(video[:]) == case["numbers"]
        np.testing.assert_allclose(video.times, case["times"], atol=0.001)
        assert np.abs(cards.quadrants(video[:]) - case["quadrants"]).max() <= case["tolerance"]
        assert video.source_frames.tolist() == list(range(case["frames"]))


def test_every_case_can_be_sampled_for_the_estimate_of_a_jpeg_store(out):
    report = fs.build(FOLDER / "more", out, size=32, codec="jpeg", dry_run=True, quiet=True)
    assert [problem["key"] for problem in report.failed] == ["encrypted.mp4"]
    assert report.passed_over == {".gif": 1, ".json": 1}  # A GIF is taken only with --include.
