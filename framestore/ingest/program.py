"""Choosing the ffmpeg program."""

import os
import re
import shutil
import subprocess
from functools import cache

import imageio_ffmpeg

from framestore.errors import BuildError

_FILTERS = ("bwdif", "metadata", "scale", "tonemap", "zscale")
_LIBAVFILTER = (8, 44)  # That of ffmpeg 5.1. Builds from git have no version number of their own.


def find() -> str:
    """$FRAMESTORE_FFMPEG, else the one on PATH if it will do, else imageio-ffmpeg's."""
    return _find(os.environ.get("FRAMESTORE_FFMPEG", ""), shutil.which("ffmpeg"))


@cache
def _find(named: str, on_path: str | None) -> str:
    if named:
        if lack := _lack(named, complete=False):
            raise BuildError(
                f"$FRAMESTORE_FFMPEG is {named!r}, which {lack}. Point it at ffmpeg 5.1 or newer, "
                "or unset it."
            )
        return named
    if on_path and not _lack(on_path, complete=True):
        return on_path
    try:
        bundled: str = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise BuildError(
            "There is no ffmpeg here. Install version 5.1 or newer, or set $FRAMESTORE_FFMPEG."
        ) from error
    return bundled


def _lack(program: str, complete: bool) -> str | None:
    try:
        run = subprocess.run(
            [program, "-filters"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20
        )
    except OSError as error:
        return f"cannot be run ({error.strerror})"
    except subprocess.TimeoutExpired:
        return "does not answer"
    said = (run.stdout + run.stderr).decode(errors="replace")
    version = re.search(r"libavfilter +(\d+)\. *(\d+)", said)
    if run.returncode or not version:
        return "is not a working ffmpeg"
    if (int(version[1]), int(version[2])) < _LIBAVFILTER:
        return "is older than 5.1"
    if complete and not (all(f" {name} " in said for name in _FILTERS) and "libdav1d" in said):
        return "lacks a filter or the AV1 decoder"
    return None
