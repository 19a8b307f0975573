"""The `units` argument: how data sets and simulators encode a distance."""

import math
import numbers
from typing import NamedTuple


class Encoding(NamedTuple):
    """metres = (stored - offset) / per_metre"""

    per_metre: float | None  # None where the caller has not said
    offset: int = 0
    rotated_bits: int = 0  # to the left, within 16
    top_row_first: bool = False  # also in PFM, whose standard is the bottom row first
    name: str | None = None


PRESETS = {
    "m": Encoding(1),
    "mm": Encoding(1000),
    "tum": Encoding(5000),
    "kitti": Encoding(256),
    "sunrgbd": Encoding(1000, rotated_bits=3),
    "airsim": Encoding(1, top_row_first=True),
    "cityscapes": Encoding(256, offset=1),
}
CHOICES = f"{', '.join(map(repr, PRESETS))}, or a number of stored units per metre"


def encoding_of(units: object) -> Encoding:
    if units is None:
        return Encoding(None)
    if isinstance(units, str) and units in PRESETS:
        return PRESETS[units]._replace(name=units)
    if isinstance(units, numbers.Real) and 0 < float(units) < math.inf:
        return Encoding(float(units))
    raise ValueError(f"units must be {CHOICES}, not {units!r}")


def parse_units(text: str) -> str | float:
    """`units` from a command line."""
    return text.lower() if text.isalpha() else float(text)
