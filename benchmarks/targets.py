"""Measured figures with their targets, and how they are printed."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

Rounds = Sequence[float]  # One measurement for each round.


def ratios(one: Rounds, other: Rounds) -> list[float]:
    """`one / other` for each round, so that both sides of a ratio ran under the same load."""
    return [a / b for a, b in zip(one, other, strict=True)]


def format_number(value: float, unit: str = "") -> str:
    if unit == "%":
        return f"{100 * value:.3g}%" if 0 < value < 0.25 else f"{value:.0%}"
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return digits + (unit if unit in ("", "×") else f" {unit}")


def format_rounds(rounds: Rounds, unit: str = "") -> str:
    """The median and the range, as in "5.8× (5.5–6.1)"."""
    bare = unit if unit == "%" else ""
    low, high = format_number(min(rounds), bare), format_number(max(rounds), bare)
    return format_number(median(rounds), unit) + (f" ({low}–{high})" if low != high else "")


class Target(NamedTuple):
    name: str
    measured: float | Rounds
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None

    def row(self) -> list[str]:
        rounds = self.measured if isinstance(self.measured, Sequence) else [self.measured]
        if self.at_least is not None:
            goal, met = (
                f"≥ {format_number(self.at_least, self.unit)}",
                median(rounds) >= self.at_least,
            )
        elif self.at_most is not None:
            goal, met = (
                f"≤ {format_number(self.at_most, self.unit)}",
                median(rounds) <= self.at_most,
            )
        else:
            return [self.name, format_rounds(rounds, self.unit), "", ""]
        return [self.name, format_rounds(rounds, self.unit), goal, "met" if met else "**missed**"]
