"""The 16 conventions of Sauter and Medvedev, Comput. Phys. Commun. 184 (2013) 293.

Every sign and every factor of 2 pi between a file and our own convention is here.
"""

import math
from typing import NamedTuple

from magpilot.core.errors import InputError

OURS = 17
NUMBERS = (*range(1, 9), *range(11, 19))


class Factors(NamedTuple):
    """From a value in our convention to the same in another."""

    toroidal: int  # the current and the field
    flux: float
    q: int


def factors(number: int) -> Factors:
    if number not in NUMBERS:
        raise InputError("", "cocos", f"is from 1 to 8 or from 11 to 18, not {number}.")
    kind = number % 10
    toroidal = 1 if kind % 2 else -1
    outward = 1 if kind in (1, 2, 5, 6) else -1  # how flux changes, for a positive current
    flux = -outward * toroidal / (1 if number > 10 else 2 * math.pi)
    return Factors(toroidal, flux, 1 if kind in (1, 2, 7, 8) else -1)


def identify(rise: float, current: float, enclosed: float, is_clockwise: bool) -> int:
    """From how flux changes outwards, and the current that it encloses if it is per radian.

    No value in a file shows which way its toroidal angle runs. The sign of q is no guide either,
    since many codes write its magnitude, so the result is one of the conventions with q positive
    for a current along the field.
    """
    is_whole = abs(enclosed) > math.sqrt(2 * math.pi) * abs(current)
    return (1 if rise * current > 0 else 7) + is_clockwise + 10 * is_whole


def agree(first: int, second: int) -> bool:
    """In all but the sign of q."""
    return factors(first)[:2] == factors(second)[:2]
