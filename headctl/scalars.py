"""Arithmetic on plain floats, for values that are too small to repay the cost of a NumPy call."""

from collections.abc import Sequence

from headctl.types import Pair


def clip_value(value: float, low: float, high: float) -> float:
    """Return `value` limited to the range from `low` to `high`. NaN is returned unchanged."""
    if value < low:
        value = low
    return high if value > high else value


def add_pairs(first: Pair, second: Sequence[float]) -> Pair:
    return first[0] + second[0], first[1] + second[1]


def subtract_pairs(first: Pair, second: Sequence[float]) -> Pair:
    return first[0] - second[0], first[1] - second[1]
