"""Every refusal is a FrameStoreError, and also the builtin that a caller would expect."""

import sys
import traceback
import warnings
from itertools import takewhile


class FrameStoreError(Exception):
    """The base of every error that framestore raises on purpose."""


class FrameStoreWarning(UserWarning):
    """The category of every warning that framestore gives."""


class OptionError(FrameStoreError, ValueError):
    """An argument is wrong in itself, whatever the files hold."""


class InputError(FrameStoreError, ValueError):
    """A source, a label file or a batch cannot be used as it is."""


class StoreError(FrameStoreError, ValueError):
    """A path is not a finished, intact store."""


class BuildError(FrameStoreError, RuntimeError):
    """A build was refused or stopped. The store is as it was."""


class RangeError(FrameStoreError, IndexError):
    """An index is outside its sequence."""


class IndexTypeError(FrameStoreError, TypeError):
    """An index is not made of whole numbers."""


class UnknownNameError(FrameStoreError, KeyError, ValueError):
    """No video has this key, split or class."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


class MissingExtraError(FrameStoreError, ImportError):
    """An optional dependency is not installed. The arguments are the feature and the extra."""

    def __str__(self) -> str:
        feature, extra = self.args
        return f"{feature} needs the '{extra}' extra. Install it: pip install 'framestore[{extra}]'"


class MissingPackageError(MissingExtraError):
    """A URL's scheme needs a package of its own. The arguments are the URL and the package."""

    def __str__(self) -> str:
        url, package = self.args
        return f"Reading {url} needs another package. Install it: pip install {package}"


class BadVideoError(Exception):
    """One video cannot be stored. A build reports the message as its cause, and goes on."""


def warn_at_caller(message: str) -> None:
    """Give a FrameStoreWarning at the nearest line of code that is not framestore's."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))  # noqa: SLF001
    ours = takewhile(lambda f: f.f_globals.get("__name__", "").startswith("framestore."), frames)
    warnings.warn(message, FrameStoreWarning, stacklevel=1 + len(list(ours)))
