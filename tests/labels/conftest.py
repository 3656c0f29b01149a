import itertools
import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import framestore as fs

PNG = cv2.imencode(".png", np.zeros((2, 2, 3), np.uint8))[1].tobytes()


@pytest.fixture
def label(tmp_path, monkeypatch, capsys):
    """Write the label files, build a store of `keys`, and give each key's (class, split).

    Each video is a folder with one image, so no ffmpeg is started. `label.found` has the rest of
    the result, and `onto=label.found` builds onto a copy of that store.
    """
    monkeypatch.chdir(tmp_path)
    builds = itertools.count()

    def labelled(
        contents,
        keys,
        classes=None,
        specs=None,
        *,
        add=False,
        onto=None,
        empty=(),
        broken=(),
        **more,
    ):
        contents = contents if isinstance(contents, dict) else {"labels.txt": contents}
        folder = Path(f"build{next(builds)}")
        if onto:
            shutil.copytree(onto.folder, folder)
        for key in keys:
            image = folder / "videos" / key / "1.png"
            if not image.exists():
                image.parent.mkdir(parents=True, exist_ok=True)
                image.write_bytes(b"cut short" if key in broken else PNG)
        for name in empty:
            (folder / "videos" / name).mkdir(parents=True, exist_ok=True)
        for name, content in (contents | {"classes": classes or ""}).items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        more["add_labels" if add else "labels"] = specs or list(contents) or None
        more |= {"images": 10, "size": "native", "workers": 1, "classes": classes and "classes"}
        capsys.readouterr()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", fs.FrameStoreWarning)
            report = fs.build(folder / "videos", folder / "store", **more)
        store = fs.FrameStore(folder / "store")
        labelled.found = SimpleNamespace(
            folder=folder,
            classes=store.classes,
            of={v.key: {"label": v.label, "split": v.split, "meta": v.meta} for v in store},
            unlisted=report.unlisted,
            rows_without_video=report.rows_without_video,
            warnings=[str(warning.message) for warning in caught],
            notes=[line for line in capsys.readouterr().err.splitlines() if "note: " in line],
        )
        names = dict(enumerate(store.classes))
        stored = {v.key: (names.get(v.label), v.split) for v in store}
        return [stored.get(key, "not stored") for key in keys]

    return labelled
