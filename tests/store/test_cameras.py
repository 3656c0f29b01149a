"""Videos with several cameras, arrays of text, and statistics."""

import pickle

import numpy as np
import pytest

import cards
import episodes
import framestore as fs
from framestore.store import stats
from framestore.store.integrity import find_damage

pytestmark = pytest.mark.one_codec


@pytest.mark.all_codecs
def test_a_video_is_its_first_camera_and_has_the_others_by_name(robot):
    assert len(robot) == 3 and not find_damage(robot.selection.snapshot)
    for n, video in enumerate(robot):
        assert list(video.cameras) == list(episodes.SIZES) and video.cameras["top"] == video
        for name, camera in video.cameras.items():
            assert camera.shape == (len(video), *episodes.SIZES[name], 3)
            expected = [episodes.card_of(name, n, t) for t in range(len(video))]
            assert cards.numbers(camera[:]) == cards.numbers(list(camera)) == expected
            assert cards.numbers(camera[::-2]) == expected[::-2]


def test_a_plain_video_has_one_camera(store):
    assert store[0].cameras == {"frames": store[0]}
    assert np.array_equal(store.select(camera="frames")[0][:], store[0][:])


def test_a_selection_keeps_its_camera(robot):
    wrist = robot.select(camera="wrist")
    assert wrist.table["width"].to_pylist() == [48] * 3
    for selection in (
        wrist[1:],
        wrist.select(keys=["episode 1"]),
        wrist.segments(["episode 1"], [0], [3]),
        wrist.annotate([{"video": "episode 1", "note": "x"}]),
        wrist[1:2].random_split([1.0])[0],
        pickle.loads(pickle.dumps(wrist[1:])),
    ):
        assert cards.numbers(selection[0][0]) == episodes.card_of("wrist", 1, 0)
    assert cards.numbers(wrist.select(camera="top")[0][0]) == 0
    with pytest.raises(KeyError, match=r"no camera 'left'.*'top', 'side', 'wrist'"):
        robot.select(camera="left")


def test_text_comes_back_as_it_was_given(robot):
    for n, video in enumerate(robot):
        assert video.arrays["phase"].tolist() == episodes.arrays(n)["phase"]


def test_a_notebook_shows_every_camera(robot):
    assert robot[1]._repr_html_().count("<img") == 3 * 5
    assert "top, side, wrist" in robot._repr_html_()


@pytest.mark.parametrize("most", [1, 1 << 30])
def test_stats_are_numpys_of_the_selections_rows(most, robot, monkeypatch):
    monkeypatch.setattr(stats, "_MOST_HELD", most)
    monkeypatch.setattr(stats, "_READ_AT_ONCE", most)
    for selection in robot, robot.segments(["episode 2", "episode 0"], [4, 0], [20, 2]):
        for name in "action", "index":
            rows = np.concatenate([video.arrays[name] for video in selection]).astype(np.float64)
            expected = {"mean": rows.mean(0), "std": rows.std(0)}
            expected |= {"min": rows.min(0), "max": rows.max(0)}
            expected |= {f"q{n:02}": np.quantile(rows, n / 100, 0) for n in (1, 10, 50, 90, 99)}
            found = selection.stats(name)
            assert found.pop("count") == len(rows) and found.keys() == expected.keys()
            for key, value in found.items():
                assert (value.shape, value.dtype) == (rows.shape[1:], np.float64)
                np.testing.assert_allclose(value, expected[key], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "words"), [("top", "a camera"), ("phase", "holds text"), ("act", "have 'action'")]
)
def test_stats_are_for_arrays_of_numbers(name, words, robot):
    with pytest.raises(fs.FrameStoreError, match=words):
        robot.stats(name)
