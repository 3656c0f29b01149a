"""Argument checks whose errors give the parameter, its value and the bound."""

import math
import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from framestore.common.shapes import Ints
from framestore.errors import IndexTypeError, OptionError, RangeError


def integer(name: str, value: Any, least: int = 1, most: int = 2**63 - 1) -> int:
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # A scalar tensor.
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    if int(value) > most:
        raise OptionError(f"{name} must be at most {most:,}; got {value!r}.")
    return int(value)


def byte_count(name: str, size: object) -> int:
    found = re.fullmatch(
        r"([0-9]{1,18}(?:\.[0-9]+)?) *(?:([kmgt])(i?))?b?", str(size).lower().strip()
    )
    if found:
        power = " kmgt".index(found[2] or " ")
        if total := int(float(found[1]) * (1024 if found[3] else 1000) ** power):
            return total
    raise OptionError(f"{name} must be a size above 0, such as 512MiB or 1GiB; got {size!r}.")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def seed(value: object) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def rate(name: str, value: object) -> float:
    """A frame rate. Above 1,000 a second, ticks would be closer than their 1 ms tolerance."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1000:
        raise OptionError(f"{name} must be a number above 0 and at most 1000; got {value!r}.")
    return float(value)


def interval(name: str, value: Any, most: float = math.inf) -> tuple[float, float]:
    try:
        low, high = map(float, value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (0 < low <= high <= most and math.isfinite(high)):
        limit = f" <= {most:g}" if math.isfinite(most) else ""
        raise OptionError(f"{name} must be (low, high), 0 < low <= high{limit}; got {value!r}.")
    return low, high


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value


def integers(name: str, values: object) -> Ints:
    """An int, a list, an array or a tensor as an int64 array of no or one dimension."""
    array = np.asarray(values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        if type(values) is int:
            raise RangeError(f"{name} {values} is out of range.")
        raise IndexTypeError(
            f"{name} must be a whole number or a flat list of them; "
            f"got {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.int64, copy=False)


def indices(name: str, values: object, length: int, owner: str) -> Ints:
    """`values` as positions in a sequence of `length`; negative ones count from its end."""
    array = integers(name, values)
    listed = array.ravel().tolist()  # For a batch's few indices, Python is quicker than NumPy.
    for extreme in (min(listed), max(listed)) if listed else ():
        if not -length <= extreme < length:
            raise RangeError(f"{name} {extreme} is out of range: {owner} has {length:,}.")
    return np.asarray(array % max(length, 1))
