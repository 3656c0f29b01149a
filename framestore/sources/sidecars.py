"""Files beside a video, which say more of it: text and JSON as meta, and .npy as arrays."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from framestore.common import text
from framestore.common.names import SOUNDS
from framestore.errors import BadVideoError, OptionError
from framestore.format.contents import ARRAY_NAME
from framestore.format.manifest import Settings
from framestore.sources import arrays
from framestore.sources.file import InputFile
from framestore.sources.source import ProbedVideo, Source, Tools, error_prefix

MAX_TEXT = 16 << 20
_UNREADABLE = {"npz", "pkl", "pickle", "pt", "pth", "h5", "hdf5", "parquet", "safetensors"}
_HEADERS: dict[int, Callable[..., Any]] = {
    1: npy.read_array_header_1_0,
    2: npy.read_array_header_2_0,
}


def _name(suffix: str) -> str:
    """In meta or arrays: `txt` for txt, and `action` for action.npy."""
    return suffix.rpartition(".")[0] or suffix


def _kind(suffix: str) -> str:
    return suffix.rpartition(".")[2].lower()


def array_names(suffixes: Iterable[str]) -> dict[str, str]:
    """The suffixes that give arrays, by the array's name."""
    return {_name(suffix): suffix for suffix in suffixes if _kind(suffix) == "npy"}


def setting(given: object) -> str:
    """`--sidecars`, spelled one way."""
    parts = given if isinstance(given, list | tuple) else [given]
    words = [word for part in parts for word in re.split(r"[,;\s]+", str(part))]
    suffixes = sorted({word.lstrip("*.") for word in words} - {""})
    names: dict[str, str] = {}
    for suffix in suffixes or [""]:
        if not (ARRAY_NAME.fullmatch(_name(suffix)) and _kind(suffix).isalnum()):
            raise OptionError(
                f"--sidecars must be suffixes such as txt,json,action.npy; got {given!r}."
            )
        if _kind(suffix) in _UNREADABLE:
            raise OptionError(
                f"--sidecars reads text, JSON and .npy; got {suffix!r}. Save each array with "
                "numpy.save, as VIDEO.NAME.npy."
            )
        if f".{_kind(suffix)}" in SOUNDS:
            raise OptionError(
                f"--sidecars reads text, JSON and .npy, and {suffix!r} is sound. Put it into the "
                f"video first, with ffmpeg -i VIDEO.mp4 -i VIDEO.{suffix} -map 0:v -map 1:a "
                "-c copy NEW.mkv, and build with --audio."
            )
        if (other := names.setdefault(_name(suffix), suffix)) != suffix:
            raise OptionError(f"--sidecars {other} and {suffix} have one name. Leave one out.")
    return ",".join(suffixes)


def find(
    key: str, is_folder: bool, suffixes: Sequence[str], files: Mapping[str, str]
) -> dict[str, str]:
    """The keys of a video's sidecars, by suffix. `files` has the candidates, by `spelling`."""
    folder, slash, name = key.rpartition("/")
    stems = [name] if is_folder else [name, name.rpartition(".")[0]]
    if ".tar/" in key.lower() and not is_folder:  # WebDataset names a sample up to the first dot.
        stems.append(name.partition(".")[0])
    found = {}
    for suffix in suffixes:
        names = (spelling(f"{folder}{slash}{stem}.{suffix}", suffixes) for stem in stems if stem)
        if match := next(filter(None, map(files.get, filter(None, names))), None):
            found[suffix] = match
    return found


def spelling(key: str, suffixes: Sequence[str]) -> str | None:
    """If `key` ends in one of the suffixes, in any letter case: one spelling of it."""
    lengths = [len(s) for s in suffixes if key[-len(s) - 1 :].lower() == f".{s.lower()}"]
    if not lengths:
        return None
    return text.normal(key[: -max(lengths)] + key[-max(lengths) :].lower())


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    offset: int


@dataclass(frozen=True, slots=True)
class WithSidecars(Source):
    video: Source
    sidecars: Mapping[str, InputFile]  # By suffix.

    def tools(self) -> Tools | None:
        return self.video.tools()

    def files(self) -> list[InputFile]:
        return self.video.files()

    def fingerprint(self) -> str:
        """Arrays lie in the shard, so the video is stored again when one changes, anywhere."""
        parts = [self.video.fingerprint()]
        for name, suffix in array_names(self.sidecars).items():
            with error_prefix(f"sidecar .{suffix}"):
                parts.append(self.sidecars[suffix].whole_hash(name.encode()))
        return "+".join(parts)

    def meta(self) -> dict[str, Any]:
        meta: dict[str, Any] = {}
        for suffix, file in self.sidecars.items():
            with error_prefix(f"sidecar .{suffix}"):
                if _kind(suffix) == "json":
                    meta |= _members(suffix, _text(file))
                elif _kind(suffix) != "npy":
                    meta[_name(suffix)] = _text(file)
        return meta

    def probe(self, settings: Settings) -> ProbedVideo:
        columns = {}
        for name, suffix in array_names(self.sidecars).items():
            shape, _, dtype, _ = self._header(suffix)
            columns[name] = arrays.column(f"its sidecar .{suffix}", dtype, shape)
        return arrays.WithArrays(self.video.probe(settings), columns, self._load)

    def _header(self, suffix: str) -> _Header:
        with error_prefix(f"sidecar .{suffix}"), self.sidecars[suffix].reading() as (file, size):
            try:
                read = _HEADERS[npy.read_magic(file)[0]]  # type: ignore[no-untyped-call,unused-ignore]
                header = _Header._make((*read(file), file.tell()))
            except Exception as error:  # NumPy's parser raises all kinds.
                raise BadVideoError("not an array of numbers as numpy.save writes it") from error
            length = math.prod(header.shape) * header.dtype.itemsize
            if not header.dtype.hasobject and not 0 <= length == size - header.offset:
                raise BadVideoError("truncated, or more than one array; save it again")
        return header

    def _load(self, name: str) -> arrays.Array:
        suffix = array_names(self.sidecars)[name]
        file, (shape, by_column, dtype, offset) = self.sidecars[suffix], self._header(suffix)
        arrays.column(f"its sidecar .{suffix}", dtype, shape)  # It may have changed.
        order: Any = "F" if by_column else "C"
        return np.memmap(file.path, dtype, "r", file.start + offset, shape, order)


def _text(file: InputFile) -> str:
    """With one kind of line end, and no blanks around it."""
    data = file.head(MAX_TEXT + 1)
    if len(data) > MAX_TEXT:
        raise BadVideoError(f"too large: the limit for text and JSON is {text.size(MAX_TEXT)}")
    try:
        content = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise BadVideoError("not UTF-8 text; save it with that encoding") from error
    return re.sub(r"\r\n?", "\n", content).rstrip("\x1a\0").strip()


def _members(suffix: str, content: str) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadVideoError(f"not valid JSON ({error})") from error
    if isinstance(value, dict):
        return value
    if _name(suffix) == suffix:
        raise BadVideoError('not a JSON object; give the value a name, as in {"boxes": ...}')
    return {_name(suffix): value}
