"""Listing a tar, so that its members can be read where they lie. No name in it is ever a path."""

import re
import tarfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from framestore.common.text import as_key
from framestore.errors import BadVideoError
from framestore.sources.file import InputFile

_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|lz4))?|tgz|tbz2?|txz)\Z", re.I)
_ERRORS = (tarfile.TarError, ValueError, OverflowError)
_UNPACKERS = {
    b"\x1f\x8b": "gunzip",
    b"BZh9": "bunzip2",
    b"\xfd7zXZ": "unxz",
    b"\x28\xb5\x2f\xfd": "unzstd",
    b"\x04\x22\x4d\x18": "unlz4",
}


class TarContents(NamedTuple):
    files: dict[str, InputFile]  # By their paths in the tar.
    others: list[str]  # Links and devices.
    warning: str | None


def is_tar(name: str) -> bool:
    return _NAME.search(name) is not None


def members(tar: InputFile) -> TarContents:
    files: dict[str, InputFile] = {}
    others, warning = [], None
    with tar.reading() as (file, size):
        try:
            tarfile.TarFile(fileobj=file, encoding="utf-8")
        except _ERRORS as error:
            raise BadVideoError(_why_unreadable(tar.head(8))) from error
        try:
            for member in _headers(file):
                # Name them as tar itself would unpack them, and skip those that are hidden.
                parts = [p for p in as_key(member.name).split("/") if p not in ("", ".", "..")]
                name = "/".join(parts)
                if member.isdir() or not name or any(part[0] == "." for part in parts):
                    continue
                if not member.isreg():
                    others.append(name)
                elif member.issparse():
                    warning = f"{name!r} is left out, being sparse; pack it without --sparse"
                elif member.offset_data + member.size <= size:
                    if name in files:
                        warning = f"it holds {name!r} more than once, and the last is taken"
                    files[name] = InputFile(tar.path, name, member.offset_data, member.size)
        except _ERRORS:
            warning = "truncated or damaged: the tar ends early, and its whole members are taken"
    return TarContents(files, others, warning)


def _headers(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """The members of every tar in the file, since `cat a.tar b.tar` makes one of several."""
    start: int | None = 0
    while start is not None:
        file.seek(start)
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
        while (member := archive.next()) and member.size >= 0:
            yield member
        # tarfile takes a header that is cut or damaged for the end, which is a block of zeros.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("no end of archive")
        start = _next_used_block(file)


def _next_used_block(file: BinaryIO) -> int | None:
    """The offset of the next block that is not all zeros."""
    while data := file.read(1 << 16):
        if rest := data.lstrip(b"\0"):
            return (file.tell() - len(rest)) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
    return None


def _why_unreadable(head: bytes) -> str:
    for magic, program in _UNPACKERS.items():
        if head.startswith(magic):
            return f"a compressed tar cannot be read in place; make it a plain .tar with {program}"
    return "not a tar, or its first header is damaged or truncated"
