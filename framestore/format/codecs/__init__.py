"""The codecs by name. A new one is a file beside this one, and an entry in CODECS."""

from collections.abc import Mapping
from typing import Any

from framestore.common import checks
from framestore.errors import OptionError
from framestore.format.codecs.codec import Codec
from framestore.format.codecs.h264 import H264
from framestore.format.codecs.jpeg import Jpeg
from framestore.format.codecs.raw import Raw

CODECS: dict[str, type[Codec]] = {codec.name: codec for codec in (Raw, Jpeg, H264)}
OPTIONS = {name: codec for codec in CODECS.values() for name in codec.options}


def named(name: str, settings: Mapping[str, Any]) -> Codec:
    """The codec with its own among these settings. Those that are None get their defaults."""
    options = CODECS[name].options.items()
    return CODECS[name](
        {
            key: option.default if settings.get(key) is None else settings[key]
            for key, option in options
        }
    )


def checked(option: str, value: object) -> int:
    _, least, most = OPTIONS[option].options[option]
    return checks.integer(f"--{option}", value, least, most)


def refuse_strange_options(name: str, settings: Mapping[str, Any]) -> None:
    for option, codec in OPTIONS.items():
        if codec.name != name and settings.get(option) is not None:
            raise OptionError(
                f"--{option} {settings[option]} needs --codec {codec.name}. "
                "Add it, or leave it out."
            )
