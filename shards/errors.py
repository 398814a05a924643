"""The errors that users can cause, and the argument checks that raise them."""

import numbers
from collections.abc import Collection, Iterable


class ShardfeedError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


class DataError(ShardfeedError):
    """Bytes that were read in full, but are not what they should be."""


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ShardfeedError(f"{name} must be a whole number of {minimum} or more, not {value!r}.")
    return int(value)


def check_number(name: str, value: object, low: float, high: float = float("inf")) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        bounds = f"of {low:g} or more" if high == float("inf") else f"from {low:g} to {high:g}"
        raise ShardfeedError(f"{name} must be a number {bounds}, not {value!r}.")
    return float(value)


def check_range(name: str, value: object, low: float, high: float = float("inf")) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ShardfeedError(f"{name} must be a pair (lowest, highest), not {value!r}.")
    first = check_number(f"{name}[0]", value[0], low, high)
    return first, check_number(f"{name}[1]", value[1], first, high)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        raise ShardfeedError(f"{name} must be one of {listed(choices)}, not {value!r}.")


def listed(items: Iterable[object], limit: int = 12) -> str:
    """The first `limit` items, quoted for a message."""
    items = list(items)
    shown = ", ".join(map(repr, items[:limit]))
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown or "none"


def differences(saved: dict[str, object], current: dict[str, object]) -> str:
    """How two sets of settings differ, for a message; empty if they agree."""
    changed = [name for name in {**saved, **current} if saved.get(name) != current.get(name)]
    return "; ".join(f"{name} was {saved.get(name)!r} and is now {current.get(name)!r}" for name in changed)
