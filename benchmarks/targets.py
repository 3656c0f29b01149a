"""What the project aims for, and how figures are printed."""

from collections.abc import Sequence
from statistics import median

Rounds = Sequence[float]  # One measurement for each round.
_AT_LEAST = {
    "fine-tuning, raw: torchcodec's CPU time over ours": 10,
    "fine-tuning, h264: torchcodec's CPU time over ours": 5.5,
    "self-supervised, raw: torchcodec's CPU time over ours": 19,
    "self-supervised, h264: torchcodec's CPU time over ours": 10,
    "raw clips, over the fastest decoder": 50,
    "jpeg clips, over the fastest decoder": 7,
    "h264 clips, over the fastest decoder": 5,
    "H.264: dB against raw": 37,
    "clips from a URL, over those from a disk": 0.75,
    "ACT's items from JPEG, over LeRobot": 3.5,
}
_AT_MOST = {
    "a worker's memory after 5,000 augmented batches, over that after 500": 1.05,
    "H.264: size over the videos'": 2.2,
    "a raw build's time, over plain ffmpeg's": 1.3,
    "a million videos: time to the first clips, over pyarrow's to read the index": 10,
    "a million videos: MB of memory for clips": 300,
}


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


def check(name: str, rounds: Rounds) -> None:
    """Print whether the median meets the target of this name."""
    if name in _AT_LEAST:
        goal, is_met = f"at least {_AT_LEAST[name]}", median(rounds) >= _AT_LEAST[name]
    else:
        goal, is_met = f"at most {_AT_MOST[name]}", median(rounds) <= _AT_MOST[name]
    print(
        f"{'met' if is_met else 'MISSED'}: {name}: {format_rounds(rounds)}, for {goal}", flush=True
    )
