"""Checks on what callers pass in. Each message names the input and the mend."""

import math
from collections.abc import Collection


def check_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not (math.isfinite(value) and low <= value <= high):
        allowed = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"{name} is {value}. Give a number {allowed}.")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")
