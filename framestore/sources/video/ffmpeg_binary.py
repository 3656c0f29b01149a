"""Choosing the ffmpeg program."""

import os
import re
import shutil
import subprocess
from functools import cache

import imageio_ffmpeg

from framestore.errors import BuildError

_FILTERS = ("bwdif", "metadata", "scale", "tonemap", "zscale")
# Versions of libavfilter, since builds from git have no number of their own.
_FFMPEG_5_1, _FFMPEG_7_1 = (8, 44), (10, 4)


def find() -> str:
    """$FRAMESTORE_FFMPEG, else the one on PATH if it will do, else imageio-ffmpeg's."""
    return _find(os.environ.get("FRAMESTORE_FFMPEG", ""), shutil.which("ffmpeg"))


@cache
def _find(named: str, on_path: str | None) -> str:
    if named:
        if problem := _problem(named, complete=False):
            raise BuildError(
                f"$FRAMESTORE_FFMPEG is {named!r}, which {problem}. Point it at ffmpeg 5.1 or "
                "newer, or unset it."
            )
        return named
    if on_path and not _problem(on_path, complete=True):
        return on_path
    try:
        bundled: str = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise BuildError(
            "There is no ffmpeg here. Install version 5.1 or newer, or set $FRAMESTORE_FFMPEG."
        ) from error
    return bundled


@cache
def _describe(program: str) -> str:
    """Its libraries' versions, its configuration and its filters."""
    command = [program, "-filters"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    return "" if run.returncode else (run.stdout + run.stderr).decode(errors="replace")


def _version(program: str) -> tuple[int, ...]:
    found = re.search(r"libavfilter +(\d+)\. *(\d+)", _describe(program))
    return tuple(map(int, found.groups())) if found else ()


def is_recent(program: str) -> bool:
    """Whether it is 7.1 or newer, which treats crops, colour tags and orientation differently."""
    return _version(program) >= _FFMPEG_7_1


def _problem(program: str, complete: bool) -> str | None:
    """Why it cannot be used, if so. A `complete` one has each filter and decoder that we use."""
    try:
        description, version = _describe(program), _version(program)
    except OSError as error:
        return f"cannot be run ({error.strerror})"
    except subprocess.TimeoutExpired:
        return "does not answer"
    if not version:
        return "is not a working ffmpeg"
    if version < _FFMPEG_5_1:
        return "is older than 5.1"
    if complete and not (
        all(f" {name} " in description for name in _FILTERS) and "libdav1d" in description
    ):
        return "lacks a filter or the AV1 decoder"
    return None
