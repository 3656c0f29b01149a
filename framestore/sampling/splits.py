"""Dealing videos into parts, so that videos which come later move none that came before."""

from collections.abc import Sequence

import numpy as np

from framestore.common.shapes import Floats, Ints
from framestore.sampling import draws

_MOST_AHEAD = 4096


def deal(shares: Floats, count: int, seed: int) -> Ints:
    """The part of each of `count` videos. `shares` sum to that."""
    ends = np.floor(np.cumsum(shares) + 0.5)
    return np.searchsorted(ends, draws.permutation(count, seed, draws.SPLIT), side="right")


def deal_in_turn(fractions: Floats, totals: Sequence[int], seed: int) -> Ints:
    """The part of each video. `totals` rise: they are the videos after each commit."""
    dealt = [deal(fractions * totals[0], totals[0], seed)]
    sizes = np.bincount(dealt[0], minlength=len(fractions))
    for total in totals[1:]:
        grown = _grown(sizes, fractions, total, seed)
        parts = np.arange(len(fractions)).repeat(grown - sizes)
        dealt.append(parts[draws.permutation(len(parts), seed, draws.SPLIT, total)])
        sizes = grown
    return np.concatenate(dealt)


def _grown(sizes: Ints, fractions: Floats, total: int, seed: int) -> Ints:
    """Sizes that sum to `total`. Each is its share, rounded up or down, and none is smaller.

    Of 7 videos, 0.8 and 0.2 have the shares 5.6 and 1.4. The seed gives them 6 and 1, or 5 and 2.
    """
    shares, parts = fractions * total, np.arange(len(sizes))
    grown = np.maximum(sizes, _rounded_down(shares))
    while grown.sum() > total:  # The first commit's rounding can leave two parts due at once.
        grown[np.where(grown > sizes, grown - shares, -np.inf).argmax()] -= 1
    while grown.sum() < total:
        # A part's next video is due at a random moment while its share passes that number.
        due = (grown + draws.uniform(draws.mix(seed, draws.SPLIT, parts, grown))) / fractions
        choices = [grown + (parts == part) for part in due.argsort() if grown[part] < shares[part]]
        grown = next((c for c in choices if _leaves_enough(c, fractions, total)), choices[0])
    return grown


def _leaves_enough(sizes: Ints, fractions: Floats, total: int) -> bool:
    """Whether every part can keep up with its share, even if later videos come one by one."""
    ahead = min(int((sizes / fractions).max()) + 1, total + _MOST_AHEAD)
    totals = np.arange(total, ahead + 1)
    needed = np.maximum(sizes, _rounded_down(np.outer(totals, fractions))).sum(1)
    return bool((needed <= totals).all())


def _rounded_down(shares: Floats) -> Ints:
    return np.floor(shares + 1e-9).astype(np.int64)
