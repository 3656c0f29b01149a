"""Small LeRobot data sets, written without lerobot. Their pixels spell each frame's `index`."""

import json

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import cards

FPS = 10
LENGTHS = {0: 7, 1: 4, 2: 9}
TASKS = ["pick", "place"]
TOP, WRIST = "observation.images.top", "observation.images.wrist"
SIZES = {TOP: (96, 64), WRIST: (48, 32)}
FIRST_CARDS = {TOP: 0, WRIST: 30}
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
GOP = f"{cards.H264} -g 5"  # With B-frames, and keyframes that are not where episodes start.
PATHS = {
    "3": {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    },
    "2": {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/"
        "episode_{episode_index:06d}.mp4",
    },
}


def write(root, version="3.0", lengths=LENGTHS, cameras=None):
    """`cameras` gives each one's dtype. In version 3.0, all episodes share their files."""
    cameras = cameras or {TOP: "video", WRIST: "video"}
    starts = dict(zip(lengths, np.cumsum([0, *lengths.values()]).tolist()))
    tables = {n: _rows(n, starts[n], length, cameras) for n, length in lengths.items()}
    info = {
        "codebase_version": f"v{version}",
        "fps": FPS,
        "chunks_size": 2,
        "total_episodes": 100,
        "total_frames": 12345,
        "splits": {"train": "0:2", "val": "2:100"},
        "features": _features(cameras),
        **PATHS[version[0]],
    }
    _save(root / "meta/info.json", json.dumps(info))
    videos = [key for key, dtype in cameras.items() if dtype == "video"]
    (_shared_files if version == "3.0" else _own_files)(root, tables, videos)
    if version == "2.1":
        rows = [{"episode_index": n, "stats": _stats(table)} for n, table in tables.items()]
        _save(root / "meta/episodes_stats.jsonl", _lines(rows))
    else:
        _save(root / "meta/stats.json", json.dumps(_stats(pa.concat_tables(tables.values()))))
    return root


def _features(cameras):
    features = {
        key: {"dtype": dtype, "shape": [*SIZES[key][::-1], 3], "names": ["h", "w", "channels"]}
        for key, dtype in cameras.items()
    }
    features["action"] = {"dtype": "float32", "shape": [2], "names": ["episode", "frame"]}
    features["observation.state"] = {"dtype": "float32", "shape": [2], "names": None}
    features["grip/force"] = {"dtype": "float64", "shape": [1], "names": None}
    features["timestamp"] = {"dtype": "float32", "shape": [1], "names": None}
    for key in "frame_index", "episode_index", "index", "task_index":
        features[key] = {"dtype": "int64", "shape": [1], "names": None}
    return features


def _rows(episode, start, length, cameras):
    frame = np.arange(length)
    pairs = pa.array([[episode, n] for n in frame], pa.list_(pa.float32()))
    columns = {
        "action": pairs,
        "observation.state": pairs,
        "grip/force": frame / 2,
        "timestamp": (frame / FPS).astype(np.float32),
        "frame_index": frame,
        "episode_index": 0 * frame + episode,
        "index": frame + start,
        "task_index": (frame >= 3).astype(np.int64),
    }
    for key in (key for key, dtype in cameras.items() if dtype == "image"):
        pictures = (cards.card(FIRST_CARDS[key] + start + n, *SIZES[key]) for n in frame)
        encoded = (cv2.imencode(".png", picture[..., ::-1])[1].tobytes() for picture in pictures)
        columns[key] = [{"bytes": data, "path": "frame.png"} for data in encoded]
    return pa.table(columns)


def _stats(table):
    action = np.array(table["action"].to_pylist())
    figures = {name: getattr(action, name)(0).tolist() for name in ("min", "max", "mean", "std")}
    return {"action": figures | {"count": [len(table)]}}


def _shared_files(root, tables, videos):
    whole = pa.concat_tables(tables.values())
    _save(root / "data/chunk-000/file-000.parquet", whole)
    _save(root / "meta/tasks.parquet", pa.table({"task_index": [0, 1], "task": TASKS}))
    rows = []
    for number, table in tables.items():
        start, length = table["index"][0].as_py(), len(table)
        row = {"episode_index": number, "tasks": TASKS, "length": length, "success": number != 1}
        row |= {"data/chunk_index": 0, "data/file_index": 0}
        for key in videos:
            place = {"chunk_index": 0, "file_index": 0, "from_timestamp": start / FPS}
            place["to_timestamp"] = (start + length) / FPS
            row |= {f"videos/{key}/{name}": value for name, value in place.items()}
        rows.append(row)
    _save(root / EPISODES, pa.Table.from_pylist(rows))
    for key in videos:
        path = root / f"videos/{key}/chunk-000/file-000.mp4"
        cards.video(path, len(whole), GOP, FIRST_CARDS[key], SIZES[key], FPS)


def _own_files(root, tables, videos):
    tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
    _save(root / "meta/tasks.jsonl", _lines(tasks))
    rows = [{"episode_index": n, "tasks": TASKS, "length": len(t)} for n, t in tables.items()]
    _save(root / "meta/episodes.jsonl", _lines(rows))
    for number, table in tables.items():
        chunk, name = f"chunk-{number // 2:03d}", f"episode_{number:06d}"
        _save(root / f"data/{chunk}/{name}.parquet", table)
        for key in videos:
            first = FIRST_CARDS[key] + table["index"][0].as_py()
            path = root / f"videos/{chunk}/{key}/{name}.mp4"
            cards.video(path, len(table), GOP, first, SIZES[key], FPS)


def _lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def _save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        pq.write_table(content, path, row_group_size=6)


def edit_info(root, **members):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def edit_rows(path, edit):
    """`edit` changes a Parquet file's list of rows in place."""
    table = pq.read_table(path)
    edit(rows := table.to_pylist())
    _save(path, pa.Table.from_pylist(rows, table.schema))
