"""From stored values to metres, and which values are holes."""

import numpy as np
from numpy.typing import NDArray

from daconv.depth_files.stored import Pixels
from daconv.depth_files.units import CHOICES, Encoding

BACKGROUND = 1e9  # renderers write 1e10, 1e30 or the largest float where a ray hits nothing
SATURATED = {"uint16": 65535, "float16": 65504}


def to_metres(stored: Pixels, encoding: Encoding) -> NDArray[np.float32]:
    _check(stored, encoding)
    holes = stored == 0
    if stored.dtype.name in SATURATED:
        holes |= stored == SATURATED[stored.dtype.name]
    elif stored.itemsize > 2:
        holes |= stored >= BACKGROUND

    if bits := encoding.rotated_bits:
        stored = stored.astype(np.uint16)
        stored = (stored >> bits) | (stored << (16 - bits))
    values = stored.astype(np.promote_types(stored.dtype, np.float32), order="C")
    if encoding.offset:
        holes |= stored == encoding.offset
        values -= encoding.offset
    with np.errstate(over="ignore", invalid="ignore"):
        values /= encoding.per_metre or 1
        metres = values.astype(np.float32, copy=False)
    if stored.dtype.kind == "f":
        holes |= np.isinf(metres)
    metres[holes] = np.nan
    return metres


def _check(stored: Pixels, encoding: Encoding) -> None:
    dtype, units = stored.dtype, f"units={encoding.name!r}"
    if dtype.kind != "f" and encoding.per_metre is None:
        raise ValueError(f"its {dtype.name} values have no units. Set units to {CHOICES}")
    if dtype.itemsize == 1 and encoding.name not in (None, "m"):
        raise ValueError(
            f"it has 8 bits, too few for {units}, so it is probably a preview. Use the "
            "16-bit original, or set units to the number of stored units per metre"
        )
    is_code = encoding.rotated_bits or encoding.offset
    if is_code and (dtype.kind == "f" or stored.min() < 0 or stored.max() >= 2**16):
        raise ValueError(f"{units} is for unsigned 16-bit integers, and it holds {dtype.name}")
