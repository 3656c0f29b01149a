"""meta/info.json: a set's version, its features, and the templates of its files' paths."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from framestore.common import text
from framestore.errors import BadVideoError, InputError, OptionError
from framestore.format import layout
from framestore.format.contents import ARRAY_NAME, ARRAY_TYPES, TEXT, Column
from framestore.sources.cameras import choose

TASK = "task"  # The array of text that we add.
AS_PLAIN_VIDEOS = "To store the set's files as plain videos, pass --include '*.mp4'."
_VERSIONS = ("2.0", "2.1", "3.0")
_REQUIRED = ("timestamp", "episode_index", "index", "task_index")
_FIELD = re.compile(r"\{(\w+)(?::(0[0-9]{1,2})?d?)?\}")


class Feature(NamedTuple):
    key: str  # LeRobot's name.
    name: str  # Ours.
    dtype: str
    shape: tuple[int, ...]

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def column(self) -> Column:
        """A row of it, unless it is a camera."""
        shape = () if self.shape == (1,) else self.shape
        return Column(TEXT if self.dtype == "string" else self.dtype, shape)


@dataclass(frozen=True)
class Info:
    document: dict[str, Any]
    version: str
    fps: float
    features: list[Feature]  # Those that a store can hold.
    left_out: dict[str, str]  # What each of the others is.

    def path(self, template: str, **fields: int | str) -> str:
        """Fill in `data_path` or `video_path`. Unlike `str.format`, it looks into no value."""
        pattern = self.document.get(template)
        if not isinstance(pattern, str):
            raise ValueError(f"its {template} is {pattern!r:.60}, and no template of a path")
        if re.search("[{}]", _FIELD.sub("", pattern)):
            raise ValueError(
                f"its {template} {pattern!r:.200} may have only plain fields, such as {{name}} "
                "and {name:03d}"
            )

        def value(field: re.Match[str]) -> str:
            if field[1] not in fields:
                raise ValueError(
                    f"its {template} has the field {field[1]!r}; version {self.version} has "
                    f"{', '.join(fields)}"
                )
            return str(fields[field[1]]).zfill(int(field[2] or 0))

        path = _FIELD.sub(value, pattern)
        if not is_inside(path):
            raise ValueError(f"its {template} names {path!r:.200}, which is no file of the set")
        return path

    def cameras(self, wanted: Sequence[str]) -> list[Feature]:
        """All, or those that `--cameras` names: in full, or by last parts that only one has."""
        cameras = {feature.name: feature for feature in self.features if feature.is_camera}
        try:
            return [cameras[name] for name in choose(wanted, cameras)]
        except BadVideoError as error:
            raise OptionError(f"Cannot choose the LeRobot set's cameras: {error}.") from None


def is_inside(path: str) -> bool:
    """Whether a path stays below the folder that it starts from. Links may lead anywhere."""
    parsed = PurePosixPath(path)
    return bool(parsed.parts) and not (parsed.is_absolute() or ".." in parsed.parts or "\0" in path)


def is_channels_last(described: Mapping[str, Any]) -> bool:
    names = described.get("names")
    return isinstance(names, list) and names[2:3] in (["channel"], ["channels"])


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Whatever goes wrong in the block is a fault of this part of meta/."""
    try:
        yield
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        pa.ArrowException,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, KeyError):
            cause = f"it lacks {cause}"
        elif isinstance(error, json.JSONDecodeError):
            cause = f"it is not JSON ({cause})"
        raise InputError(
            f"Cannot use the LeRobot set's {text.quoted(path)}: {text.printable(cause)}.\n"
            f"Mend it or download it again. {AS_PLAIN_VIDEOS}"
        ) from error


def json_lines(path: Path) -> Iterator[Any]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except ValueError as error:
                raise ValueError(f"line {number} is not JSON") from error


def is_lerobot(root: Path) -> bool:
    """Other data sets may have a meta/info.json of their own. A broken one counts as LeRobot's."""
    if not (root / layout.META_INFO).is_file():
        return False
    try:
        document = json.loads((root / layout.META_INFO).read_bytes())
    except (OSError, ValueError, RecursionError):
        return True
    return not isinstance(document, dict) or bool({"codebase_version", "data_path"} & set(document))


def read_info(root: Path) -> Info:
    with refusing(root / layout.META_INFO):
        document = json.loads((root / layout.META_INFO).read_bytes())
        if not isinstance(document, dict):
            raise ValueError("it is no JSON object")
        version = _version(document["codebase_version"])
        if (storage := document.get("storage_format")) not in (None, "lerobot"):
            raise ValueError(f"its storage_format is {storage!r:.60}, and not Parquet and MP4")
        fps = document["fps"]
        if type(fps) not in (int, float) or not 0 < fps < math.inf:
            raise ValueError(f"its fps is {fps!r:.60}, and must be a number above 0")
        return Info(document, version, fps, *_features(document["features"]))


def _version(given: Any) -> str:
    version = str(given).removeprefix("v")
    if version in _VERSIONS:
        return version
    is_newer = re.fullmatch(r"[0-9]+\.[0-9]+", version) and float(version) > 3
    raise ValueError(
        f"its codebase_version is {given!r:.60}, and this framestore reads {', '.join(_VERSIONS)}"
        + ("; a newer framestore may read it" if is_newer else "")
    )


def _features(described: Any) -> tuple[list[Feature], dict[str, str]]:
    if not isinstance(described, dict):
        raise ValueError("its features are no JSON object")
    features, left_out = [], {}
    for key, name in _names(list(described)).items():
        one = described[key]
        if not (isinstance(one, dict) and isinstance(one.get("dtype"), str)):
            raise ValueError(f"its feature {key!r} has no dtype")
        shape = one.get("shape")
        if not (isinstance(shape, list) and all(type(side) is int for side in shape)):
            raise ValueError(f"its feature {key!r} has the shape {shape!r:.60}")
        feature = Feature(key, name, one["dtype"], tuple(shape))
        if what := _unstorable(feature, one):
            left_out[key] = what
        else:
            features.append(feature)
    scalars = {f.key for f in features if not f.is_camera and f.dtype != "string"}
    for key in _REQUIRED:
        if key not in scalars or described[key]["shape"] not in ([1], []):
            raise ValueError(f"its features lack {key!r}, a number of the shape [1]")
    return features, left_out


def _unstorable(feature: Feature, described: Mapping[str, Any]) -> str | None:
    if feature.is_camera:
        marks = (described.get("info") or {}) | (described.get("video_info") or {})
        if marks.get("is_depth_map") or marks.get("video.is_depth_map"):
            return "depth"
        # Older sets keep depth, unmarked, as 16-bit PNGs of one channel.
        return "not RGB" if feature.dtype == "image" and 3 not in feature.shape else None
    if feature.dtype == "string":
        return "lists of text" if feature.column.shape else None
    if not ARRAY_TYPES.fullmatch(feature.dtype):
        return f"of the type {feature.dtype}"
    return "empty" if min(feature.shape, default=1) < 1 else None


def _names(keys: Sequence[str]) -> dict[str, str]:
    """Our name for each key. No two differ only in letter case, since they name folders."""
    taken = {TASK, layout.FRAMES}
    names = {}
    for key in sorted(keys, key=lambda key: not ARRAY_NAME.fullmatch(key)):  # Valid ones first.
        plain = re.sub(r"[^\w.+-]|^[.+-]", "_", key)[:100]
        plain = name = plain if ARRAY_NAME.fullmatch(plain) else f"x{plain}"[:100]
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{plain[:90]}_{number}"
        taken.add(name.casefold())
        names[key] = name
    return {key: names[key] for key in keys}
