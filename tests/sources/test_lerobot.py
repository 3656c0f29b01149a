"""A LeRobot set as SOURCE, and the meta/ of its store. tests/lerobot/ has what needs lerobot."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cards
import framestore as fs
import lerobot_sets as sets
from framestore.format.manifest import Settings
from framestore.sources.found import Wanted
from framestore.sources.lerobot.dataset import LeRobotSet
from lerobot_sets import FIRST_CARDS, TOP, WRIST

DATA = "data/chunk-000/file-000.parquet"
TOP_FILE = f"videos/{TOP}/chunk-000/file-000.mp4"
KEYS = ["episode_000000", "episode_000001", "episode_000002"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    sets.write(folder / "3.0")
    sets.write(folder / "2.1", "2.1", {1: 5, 4: 4}, {TOP: "video", WRIST: "image"})
    sets.write(folder / "2.0", "2.0", {0: 4, 1: 3}, {TOP: "image"})
    return folder


@pytest.fixture
def root(originals, tmp_path):
    """A set of version 3.0 that a test may change."""
    return shutil.copytree(originals / "3.0", tmp_path / "set")


@pytest.fixture
def images(originals, tmp_path):
    """A set that builds quickly, with no ffmpeg."""
    return shutil.copytree(originals / "2.0", tmp_path / "set")


def build(source, store, **options):
    return fs.build(source, store, quiet=True, **options)


def meta(store, name):
    if name == "episodes":
        return pq.read_table(store / sets.EPISODES).to_pydict()
    return json.loads((store / f"meta/{name}.json").read_text())


def assert_frames_match_rows(store):
    for video in store:
        index = video.arrays["index"][:]
        for name, camera in video.cameras.items():
            assert cards.numbers(camera[:]) == ((FIRST_CARDS[name] + index) % 64).tolist()
            assert np.abs(cards.quadrants(camera[:]) - cards.QUADRANTS).max() < 12


def test_episodes_are_cut_out_of_shared_files(originals, out):
    report = build(originals / "3.0", out)
    store = fs.FrameStore(out)
    assert (report.failed, report.warnings, store.classes) == ([], [], [])
    assert [(v.key, v.split, v.label, len(v), v.fps) for v in store] == [
        (KEYS[0], "train", None, 7, 10),
        (KEYS[1], "train", None, 4, 10),
        (KEYS[2], "val", None, 9, 10),
    ]
    assert_frames_match_rows(store)
    episode = store[1]
    assert {name: camera.shape[1:3] for name, camera in episode.cameras.items()} == {
        TOP: (64, 96),
        WRIST: (32, 48),
    }
    assert episode.arrays["action"][:].tolist() == [[1, n] for n in range(4)]
    assert episode.arrays["grip_force"][:].dtype == np.float64
    assert list(episode.arrays["task"][:]) == ["pick", "pick", "pick", "place"]
    assert meta(out, "framestore")["names"]["grip/force"] == "grip_force"
    assert meta(out, "episodes")["success"] == [True, False, True]


def test_an_episode_is_not_decoded_from_the_start_of_its_file(root, out, tmp_path, monkeypatch):
    wrapper = tmp_path / "ffmpeg"
    wrapper.write_text(
        f'#!/bin/sh\nFFREPORT=file={tmp_path}/log:level=40 exec {cards.BUNDLED} "$@"'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("FRAMESTORE_FFMPEG", str(wrapper))
    long = sets.write(tmp_path / "long", lengths={0: 200, 1: 5}, cameras={WRIST: "video"})
    build(long, out, exclude=KEYS[0])
    assert_frames_match_rows(fs.FrameStore(out))
    before, _, _ = (tmp_path / "log").read_text().rpartition(" frames decoded")
    assert 5 <= int(before.split()[-1]) <= 15


def test_drifted_and_inclusive_timestamps_cut_at_the_nearest_frame(root, out):
    def drift(rows):
        for row, by in zip(rows, (0, 0.004, -0.004)):
            row[f"videos/{TOP}/from_timestamp"] += by
            row[f"videos/{TOP}/to_timestamp"] -= 1 / sets.FPS

    sets.edit_rows(root / sets.EPISODES, drift)
    assert build(root, out, cameras="top").failed == []
    assert_frames_match_rows(fs.FrameStore(out))


def test_version_2_1_gets_a_row_for_every_number_and_counted_totals(originals, out):
    build(originals / "2.1", out, size=32, codec="jpeg")
    store, info, episodes = fs.FrameStore(out), meta(out, "info"), meta(out, "episodes")
    assert [video.key for video in store] == ["episode_000001", "episode_000004"]
    assert cards.numbers(store[1].cameras[WRIST][:]) == [35, 36, 37, 38]
    assert (info["codebase_version"], info["storage_format"]) == ("v3.0", "framestore")
    assert (info["total_episodes"], info["total_frames"], info["total_tasks"]) == (5, 9, 2)
    assert info["features"][TOP]["shape"] == [32, 48, 3]
    assert episodes["length"] == [0, 5, 0, 0, 4]
    assert episodes["dataset_from_index"] == [0, 0, 5, 5, 5]
    stats, exact = meta(out, "stats")["action"], store.stats("action")
    for name in "mean", "std", "min", "max", "q01", "q99":
        assert np.allclose(stats[name], exact[name])


def test_the_sources_statistics_are_passed_on(images, out):
    (images / "meta/stats.json").write_text(json.dumps({"action": {"mean": [7, 7], "q01": [8, 8]}}))
    build(images, out)
    assert_frames_match_rows(fs.FrameStore(out))
    stats = meta(out, "stats")["action"]
    assert (stats["mean"], stats["q01"], stats["max"]) == ([7, 7], [8, 8], [1, 3])
    assert "grip/force" not in meta(out, "stats")


def test_episodes_whose_index_restarts_do_not_overlap(images, out):
    def restart(rows):
        for row in rows:
            row["index"] = row["frame_index"]

    sets.edit_rows(images / "data/chunk-000/episode_000001.parquet", restart)
    build(images, out)
    assert meta(out, "episodes")["dataset_from_index"] == [0, 4]


def last_episode(root, **values):
    sets.edit_rows(root / sets.EPISODES, lambda rows: rows[2].update(values))


FAULTS = {
    "file-007.mp4.*No such file": lambda r: last_episode(r, **{f"videos/{TOP}/file_index": 7}),
    "8 rows of this episode": lambda r: sets.edit_rows(r / DATA, lambda rows: rows.pop()),
    "9 rows of this episode, and meta/ 12": lambda r: last_episode(r, length=12),
    "no frame at 1.800 s, for row 7": lambda r: cards.video(r / TOP_FILE, 18),
    "task_index 5": lambda r: sets.edit_rows(r / DATA, lambda rows: rows[-1].update(task_index=5)),
    "'action' does not have the shape": lambda r: sets.edit_rows(
        r / DATA, lambda rows: rows[-1].update(action=[1.0])
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_episode_is_reported_before_decoding_and_stops_no_other(cause, root, out):
    FAULTS[cause](root)
    report = build(root, out, dry_run=True)
    assert (report.videos, [problem["key"] for problem in report.failed]) == (2, [KEYS[2]])
    with pytest.raises(fs.BuildError, match=f"{KEYS[2]}.*{cause}"):
        build(root, out, strict=True)


def test_an_episode_with_too_few_frames_fails_until_it_is_mended(originals, tmp_path, out):
    root = shutil.copytree(originals / "2.1", tmp_path / "set")
    file = f"videos/chunk-002/{TOP}/episode_000004.mp4"
    cards.video(root / file, 3)
    [problem] = build(root, out).failed
    assert problem["key"] == "episode_000004" and "its 3 frames end" in problem["reason"]
    assert meta(out, "framestore")["failed"] == [4]
    shutil.copy(originals / "2.1" / file, root / file)
    assert build(root, out).decoded == 1
    assert (meta(out, "framestore")["failed"], meta(out, "info")["total_frames"]) == ([], 9)


def test_a_file_that_was_cut_short_costs_only_its_last_episode(root, out):
    path = cards.video(root / TOP_FILE, 20, f"{sets.GOP} -movflags +faststart")
    path.write_bytes(path.read_bytes()[:-20])
    report = build(root, out, cameras="top")
    assert [problem["key"] for problem in report.failed] == [KEYS[2]]
    assert_frames_match_rows(fs.FrameStore(out))


def test_a_damaged_episode_is_repaired(images, out):
    build(images, out, codec="h264", group=2)
    stamp = meta(out, "framestore")
    cards.flip(cards.frames_file(out, 1), 50)
    assert build(images, out, repair=True).decoded == 1
    assert meta(out, "framestore") == stamp
    assert_frames_match_rows(fs.FrameStore(out))


@pytest.mark.parametrize(
    "members, cause",
    [
        ({"codebase_version": "v4.0"}, "a newer framestore"),
        ({"codebase_version": "v1.6"}, "reads 2.0, 2.1, 3.0"),
        ({"fps": 0}, "its fps is 0"),
        ({"features": {}}, "lack 'timestamp'"),
        ({"storage_format": "lance"}, "storage_format is 'lance'"),
        ({"data_path": "{chunk_index.__class__}"}, "only plain fields"),
        ({"data_path": "{chunk_index:0999999999d}"}, "only plain fields"),
        ({"data_path": "{episode}"}, "has the field 'episode'"),
        ({"video_path": "../{video_key}.mp4"}, "no file of the set"),
        ({"video_path": None}, "no template"),
    ],
)
def test_a_broken_or_newer_info_is_refused_with_the_cause(members, cause, root, out):
    sets.edit_info(root, **members)
    with pytest.raises(fs.InputError, match=f"info.json.*{cause}"):
        build(root, out)
    assert not out.exists()


def test_the_text_of_tasks_may_be_an_index_with_no_name(root, out):
    tasks = pa.table({"task_index": [0, 1], "__index_level_0__": ["lift", "drop"]})
    pq.write_table(tasks, root / "meta/tasks.parquet")
    build(root, out, cameras="wrist")
    assert list(fs.FrameStore(out)[1].arrays["task"][2:]) == ["lift", "drop"]


@pytest.mark.parametrize(
    "row, cause",
    [
        ({"task_index": 2, "text": "wave"}, "it lacks 'task'"),
        ({"task_index": 2, "task": None}, "it lacks 'task'"),
        ({"task_index": 1, "task": "wave"}, "its task_index 1 has more than one text"),
    ],
)
def test_a_task_with_no_text_or_two_is_refused(row, cause, images, out):
    with (images / "meta/tasks.jsonl").open("a") as file:
        file.write(json.dumps(row))
    with pytest.raises(fs.InputError, match=f"tasks.jsonl.*{cause}"):
        build(images, out)


def test_an_info_that_is_not_json_is_refused(root, out):
    (root / "meta/info.json").write_text('{"codebase_version": ')
    with pytest.raises(fs.InputError, match="it is not JSON"):
        build(root, out)


def test_cameras_are_chosen_by_their_last_parts(root, out):
    with pytest.raises(fs.OptionError, match="no camera 'side'"):
        build(root, out, cameras="side")
    build(root, out, cameras="wrist", exclude="*[12]")
    assert list(fs.FrameStore(out)[0].cameras) == [WRIST]
    assert TOP not in meta(out, "info")["features"]
    assert build(root, out).decoded == 2


def test_depth_and_structs_are_left_out_with_a_warning(images, out):
    features = json.loads((images / "meta/info.json").read_text())["features"]
    depth = {"dtype": "video", "shape": [4, 4, 1], "info": {"is_depth_map": True}}
    events = {"dtype": "language", "shape": [1]}
    sets.edit_info(images, features=features | {"depth": depth, "language_events": events})
    with pytest.warns(fs.FrameStoreWarning, match=r"'depth' \(depth\), 'language_events'"):
        build(images, out)
    assert meta(out, "info")["features"].keys() == features.keys()


@pytest.mark.filterwarnings("ignore:A folder with no video")
def test_with_include_a_set_is_plain_videos_and_stays_so(root, out):
    build(root, out, include=f"*{WRIST}*", size=16)
    build(root, out)
    assert sorted(video.key for video in fs.FrameStore(out))[0] == TOP_FILE
    assert not (out / "meta").exists()


@pytest.mark.filterwarnings("ignore:A folder with no video")
def test_another_kind_of_info_json_makes_no_lerobot_set(root, out):
    (root / "meta/info.json").write_text('{"author": "someone"}')
    assert build(root, out, dry_run=True).sizes == {"384x256": 2}


def test_only_a_changed_episode_is_stored_again(images, out):
    build(images, out)
    before = cards.files(out)
    assert build(shutil.copytree(images, images.with_name("moved")), out).decoded == 0
    assert cards.files(out) == before
    path = images / "data/chunk-000/episode_000001.parquet"
    sets.edit_rows(path, lambda rows: rows[0].update(task_index=1))
    assert build(images, out, replace=True).replaced == [KEYS[1]]
    assert fs.FrameStore(out)[1].arrays["task"][0] == "place"


def test_another_set_does_not_replace_the_stored_episodes(images, out, tmp_path):
    other = sets.write(tmp_path / "other", "2.0", {0: 3, 1: 5, 2: 2}, {TOP: "image"})
    build(images, out)
    before = cards.files(out)
    with pytest.raises(fs.BuildError, match=f"(?s){KEYS[0]}.*another LeRobot set.*--overwrite"):
        build(other, out)
    assert cards.files(out) == before
    assert build(other, out, overwrite=True).frames == 10


@pytest.mark.parametrize("part", ["rows", "frames"])
def test_a_set_whose_every_episode_was_edited_is_refused_until_replace(part, root, out):
    def swap_tasks(rows):
        for row in rows:
            row["task_index"] = 1 - row["task_index"]

    build(root, out, cameras="top")
    if part == "rows":
        sets.edit_rows(root / DATA, swap_tasks)
    else:
        cards.video(root / TOP_FILE, 20, first=5)
    with pytest.raises(fs.BuildError, match="3 stored videos"):
        build(root, out)
    assert build(root, out, replace=True).replaced == KEYS


def test_any_build_mends_meta(images, out):
    build(images, out)
    before = cards.files(out)
    (out / "meta/info.json").write_text("damaged")
    shutil.rmtree(out / "meta/episodes")
    build(images, out)
    assert cards.files(out) == before


def test_a_copy_has_no_meta_until_it_is_built_from_the_set(images, out, tmp_path):
    build(images, out)
    done = cards.run("build", out, copy := tmp_path / "copy", "--size", 32)
    assert "no meta/" in done.stderr and not (copy / "meta").exists()
    assert build(images, copy).decoded == 0
    assert meta(copy, "info")["features"][TOP]["shape"] == [32, 48, 3]


def add_by_writer(images, out):
    with fs.Writer(out) as writer:
        writer.add("more", [cards.card(0)], fps=10)


@pytest.mark.parametrize(
    "change",
    [
        add_by_writer,
        lambda images, out: build(images, out, prefix="again/"),
        lambda images, out: build(images, out, fps=5, overwrite=True),
    ],
)
def test_a_store_that_is_not_just_the_set_loses_its_meta(change, images, out):
    build(images, out)
    with pytest.warns(fs.FrameStoreWarning, match="no meta/, so LeRobot cannot open it"):
        change(images, out)
    assert not (out / "meta").exists()


def test_fps_takes_the_same_rows_of_cameras_and_arrays(originals, out):
    with pytest.warns(fs.FrameStoreWarning, match="--fps"):
        build(originals / "2.1", out, fps=5)
    assert fs.FrameStore(out)[0].arrays["frame_index"][:].tolist() == [0, 2, 4]
    assert_frames_match_rows(fs.FrameStore(out))


def test_a_probed_episode_can_travel_to_a_worker(originals):
    source = LeRobotSet(str(Path(originals, "3.0"))).find(Wanted()).sources[KEYS[1]]
    probed = pickle.loads(pickle.dumps(source.probe(Settings("native"))))
    with probed.read(1, lambda: None) as streams:
        assert [cards.numbers(frame[0][0]) for frame in streams.frames] == [7, 8, 9, 10]


@pytest.mark.parametrize("shown", [[1, 3, 4, 8], [2, 2, 2, 3], [3, 0, 3, 1]])
@pytest.mark.parametrize("version", ["3.0", "2.1"])
def test_a_row_gets_the_frame_at_its_timestamp(shown, version, tmp_path, out):
    def restamp(rows):
        for row, frame in zip(rows[-4:], shown):
            row["timestamp"] = frame / 30

    root = sets.write(tmp_path / "set", version, {0: 2, 1: 4}, {TOP: "video"})
    sets.edit_rows(sorted(root.glob("data/*/*"))[-1], restamp)
    for path in root.rglob("*.mp4"):
        cards.video(path, 20, sets.GOP, rate=30)
    assert build(root, out).warnings == []
    first = 6 if version == "3.0" else 0
    assert cards.numbers(fs.FrameStore(out)[1][:]) == [first + frame for frame in shown]


def without_frame_index(root):
    features = json.loads((root / "meta/info.json").read_text())["features"]
    del features["frame_index"]
    sets.edit_info(root, features=features)
    pq.write_table(pq.read_table(root / DATA).drop_columns("frame_index"), root / DATA)


HARMLESS = {
    "a stale data file": lambda r: last_episode(r, **{"data/file_index": 7}),
    "a wrong end": lambda r: last_episode(r, **{f"videos/{TOP}/to_timestamp": 9.0}),
    "odd splits": lambda r: sets.edit_info(r, splits={"train": [0, 1], "val": "most"}),
    "no frame_index": without_frame_index,
    "wide pixels": lambda r: cards.video(r / TOP_FILE, 25, f"{sets.GOP} -vf setsar=2"),
}


@pytest.mark.parametrize("oddity", HARMLESS)
def test_what_lerobot_does_not_use_is_not_checked(oddity, root, out):
    HARMLESS[oddity](root)
    report = build(root, out, cameras="top")
    assert (report.sizes, report.failed, report.warnings) == ({"96x64": 3}, [], [])
    assert_frames_match_rows(fs.FrameStore(out))


def test_unknown_files_and_members_of_meta_are_passed_on(images, out):
    def note(line):
        return json.dumps(json.loads(line) | {"operator": "left"}) + "\n"

    (images / "meta/notes").mkdir()
    (images / "meta/notes/a.json").write_text("[1]")
    sets.edit_info(images, gripper="soft")
    listed = images / "meta/episodes.jsonl"
    listed.write_text("".join(map(note, listed.read_text().splitlines())))
    build(images, out)
    assert (out / "meta/notes/a.json").read_text() == "[1]"
    assert not (out / "meta/episodes.jsonl").exists()
    assert meta(out, "info")["gripper"] == "soft"
    assert meta(out, "episodes")["operator"] == ["left", "left"]
    (images / "meta/notes/a.json").unlink()
    build(images, out)
    assert not (out / "meta/notes").exists()


def test_a_shared_file_that_grows_changes_no_stored_episode(tmp_path, out):
    def record(lengths):
        root = sets.write(tmp_path / "set", "3.0", lengths, {TOP: "video", WRIST: "image"})
        listed = ""
        for number, length in lengths.items():
            cards.video(tmp_path / f"{number}.mp4", length, first=[0, 3, 7][number])
            listed += f"file {number}.mp4\n"
        (tmp_path / "list").write_text(listed)
        if len(lengths) == 1:
            shutil.copy(tmp_path / "0.mp4", root / TOP_FILE)
        else:
            cards.ffmpeg("-f concat -i", tmp_path / "list", "-c copy", root / TOP_FILE)
        return build(root, out)

    record({0: 3})
    assert record({0: 3, 1: 4}).decoded == 1
    assert record({0: 3, 1: 4, 2: 2}).decoded == 1
    assert meta(out, "info")["total_frames"] == 9
    assert_frames_match_rows(fs.FrameStore(out))


@pytest.mark.parametrize("replace", [False, True])
def test_a_stored_episode_that_cannot_be_read_keeps_its_tasks(replace, images, out):
    build(images, out)
    (images / "data/chunk-000/episode_000000.parquet").unlink()
    assert len(build(images, out).failed) == 1
    tasks = images / "meta/tasks.jsonl"
    tasks.write_text(tasks.read_text().replace("place", "pour"))  # The other episode only picks.
    with pytest.raises(fs.BuildError, match=f"(?s)1 stored video: '{KEYS[0]}'.*--overwrite"):
        build(images, out, replace=replace)


def test_remove_changes_no_statistics_and_a_copy_without_the_episode_gets_meta(images, out):
    build(images, out)
    before = meta(out, "stats")
    fs.remove(out, KEYS[0])
    build(images, out)
    assert meta(out, "stats") == before
    with pytest.warns(fs.FrameStoreWarning, match="no meta/"):
        build(out, copy := out.with_name("copy"))
    assert build(images, copy).decoded == 0
    assert meta(copy, "episodes")["framestore/video_id"] == [-1, 1]


@pytest.mark.filterwarnings("ignore:The store has no meta/")
def test_another_set_takes_the_stores_order_of_cameras(tmp_path, out):
    for name, order in ("a", (TOP, WRIST)), ("b", (WRIST, TOP)):
        root = sets.write(tmp_path / name, "2.1", {0: 2}, dict.fromkeys(order, "image"))
        build(root, out, prefix=name)
    assert [list(video.cameras) for video in fs.FrameStore(out)] == [[TOP, WRIST]] * 2
