"""A build's options: checked, spelled one way, and reconciled with the store's."""

import re
from dataclasses import replace
from typing import Any

from framestore import checks
from framestore.errors import BuildError, OptionError
from framestore.format.codecs import CODECS
from framestore.format.manifest import Settings
from framestore.sources.geometry import MAX_PIXELS, MAX_SIDE

FITS = ("crop", "pad", "stretch")
SHARD_SIZE = 1 << 30
QUALITY = 90


def _size(size: int | str) -> str:
    spelled = re.sub(r"\s*[x×]\s*", "x", str(size).strip().lower())
    if spelled == "native":
        return spelled
    if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})?", spelled):
        raise OptionError(
            f"--size must be a short side such as 256, WIDTHxHEIGHT such as 340x256, or native; "
            f"got {size!r}."
        )
    sides = [checks.whole("--size", int(side), 1, MAX_SIDE) for side in spelled.split("x")]
    if sides[0] * sides[-1] > MAX_PIXELS:
        raise OptionError(f"--size {size} is past the limit of {MAX_PIXELS:,} pixels a frame.")
    return "x".join(map(str, sides))


def shard_bytes(size: int | str) -> int:
    found = re.fullmatch(
        r"([0-9]{1,18}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", str(size).lower().strip()
    )
    if found:
        power = " kmgt".index(found[2] or " ")
        if total := int(float(found[1]) * (1024 if found[3] else 1000) ** power):
            return total
    raise OptionError(f"--shard-size must be a size above 0, such as 512MiB or 1GiB; got {size!r}.")


def globs(flag: str, given: object) -> list[str]:
    patterns = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise OptionError(f"{flag} must be a glob such as 'train/*', or a list; got {given!r}.")
    return list(patterns)


def given(
    size: int | str | None,
    fit: str | None,
    fps: float | None,
    codec: str | None,
    quality: int | None,
) -> dict[str, Any]:
    """The settings that the caller chose."""
    chosen = {
        "size": None if size is None else _size(size),
        "fit": None if fit is None else checks.one_of("--fit", fit, FITS),
        "fps": None if fps is None else checks.rate("--fps", fps),
        "codec": None if codec is None else checks.one_of("--codec", codec, CODECS),
        "quality": None if quality is None else checks.whole("--quality", quality, 1, 100),
    }
    return {name: value for name, value in chosen.items() if value is not None}


def settle(chosen: dict[str, Any], stored: Settings | None) -> Settings:
    """Fill in what was left out, from the store if there is one, and refuse what conflicts."""
    if stored is not None:
        for name, value in chosen.items():
            if (old := getattr(stored, name)) != value:
                had = f"no --{name}" if old is None else f"--{name} {old}"
                raise BuildError(
                    f"The store was built with {had}, and this build asks for --{name} {value}. "
                    "Leave the option out, or pass --overwrite to start or go on replacing it."
                )
        return stored
    settings = Settings(**chosen)
    if settings.fit != "crop" and "x" not in settings.size:
        raise OptionError(
            f"--fit {settings.fit} needs an exact size such as --size 340x256; got {settings.size}."
        )
    if settings.coder.compressed:
        return replace(settings, quality=settings.quality or QUALITY)
    if settings.quality is not None:
        raise OptionError(
            f"--quality {settings.quality} needs --codec jpeg. Add it, or leave it out."
        )
    return settings
