"""A measured figure beside the bound that it should keep."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

Rounds = Sequence[float]


def over(one: Rounds, other: Rounds) -> list[float]:
    """Round by round, so that both sides of each ratio met the same spell of the machine."""
    return [a / b for a, b in zip(one, other, strict=True)]


def number(value: float, unit: str = "") -> str:
    if unit == "%":
        return f"{value:.0%}"
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return digits + (unit if unit in ("", "×") else f" {unit}")


def spread(rounds: Rounds, unit: str = "") -> str:
    """The median and the range, as in "5.8× (5.5–6.1)"."""
    bare = unit if unit == "%" else ""
    low, high = number(min(rounds), bare), number(max(rounds), bare)
    return number(median(rounds), unit) + (f" ({low}–{high})" if low != high else "")


class Target(NamedTuple):
    what: str
    measured: float | Rounds
    unit: str = "×"
    least: float | None = None
    most: float | None = None

    def row(self) -> list[str]:
        rounds = self.measured if isinstance(self.measured, Sequence) else [self.measured]
        if self.least is not None:
            goal, met = f"≥ {number(self.least, self.unit)}", median(rounds) >= self.least
        elif self.most is not None:
            goal, met = f"≤ {number(self.most, self.unit)}", median(rounds) <= self.most
        else:
            return [self.what, spread(rounds, self.unit), "", ""]
        return [self.what, spread(rounds, self.unit), goal, "met" if met else "**missed**"]
