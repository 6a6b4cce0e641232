"""The thesis's three integral effects, which a controller's input and a reward can both have."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array

_SPAN = 30  # steps of a steady error, after which its integral is as great as itself
_NEWEST = 0.9  # the latest error's share

# Each gives the next total from the last, the error, and how many errors there have now been.
INTEGRALS: dict[str, Callable[[Array, Array, Any], Array]] = {
    "integral": lambda total, error, _: total + error / _SPAN,
    "average": lambda total, error, count: total + (error - total) / count,
    "exponential": lambda total, error, _: total + _NEWEST * (error - total),
}
