"""A measured figure beside the bound that it should keep."""

from typing import NamedTuple


class Target(NamedTuple):
    what: str
    measured: float
    unit: str = "×"
    least: float | None = None
    most: float | None = None

    def row(self) -> list[str]:
        def shown(value: float) -> str:
            if self.unit == "%":
                return f"{value:.0%}"
            digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
            return digits + (self.unit if self.unit == "×" else f" {self.unit}")

        if self.least is not None:
            goal, met = f"≥ {shown(self.least)}", self.measured >= self.least
        elif self.most is not None:
            goal, met = f"≤ {shown(self.most)}", self.measured <= self.most
        else:
            return [self.what, shown(self.measured), "", ""]
        return [self.what, shown(self.measured), goal, "met" if met else "**missed**"]
