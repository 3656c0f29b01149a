"""Choosing the ffmpeg program."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache

import imageio_ffmpeg

from framestore.errors import BuildError

_FILTERS = ("bwdif", "metadata", "scale", "tonemap", "zscale")
_FFMPEG_7_1 = (10, 4)  # Its libavfilter, since builds from git have no number of their own.


def find() -> str:
    """$FRAMESTORE_FFMPEG, else the one on PATH if it will do, else imageio-ffmpeg's."""
    return _find(os.environ.get("FRAMESTORE_FFMPEG", ""), shutil.which("ffmpeg"))


@cache
def _find(named: str, on_path: str | None) -> str:
    if named:
        if problem := _problem(named, complete=False):
            raise BuildError(
                f"$FRAMESTORE_FFMPEG is {named!r}, which {problem}. Point it at ffmpeg 7.1 or "
                "newer, or unset it."
            )
        return named
    if on_path and not _problem(on_path, complete=True):
        return on_path
    with suppress(RuntimeError):  # It has none for this system.
        bundled: str = imageio_ffmpeg.get_ffmpeg_exe()
        if not _problem(bundled, complete=False):
            return bundled
    raise BuildError(
        "There is no ffmpeg of version 7.1 or newer here. Install one, or set $FRAMESTORE_FFMPEG."
    )


def _problem(program: str, complete: bool) -> str | None:
    """Why it cannot be used, if so. A `complete` one has each filter and decoder that we use."""
    try:
        run = subprocess.run(
            [program, "-filters"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        )
    except OSError as error:
        return f"cannot be run ({error.strerror})"
    except subprocess.TimeoutExpired:
        return "does not answer"
    description = (run.stdout + run.stderr).decode(errors="replace")
    version = re.search(r"libavfilter +(\d+)\. *(\d+)", description)
    if run.returncode or not version:
        return "is not a working ffmpeg"
    if tuple(map(int, version.groups())) < _FFMPEG_7_1:
        return "is older than 7.1"
    if complete and not (
        all(f" {name} " in description for name in _FILTERS) and "libdav1d" in description
    ):
        return "lacks a filter or the AV1 decoder"
    return None
