"""Depth files, read as metres with NaN for holes."""

from __future__ import annotations

import math
import numbers
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from numpy.typing import NDArray

UNITS_PER_METRE = {"m": 1, "mm": 1000, "tum": 5000, "kitti": 256, "sunrgbd": 1000}
_CHOICES = f"{', '.join(map(repr, UNITS_PER_METRE))}, or a number of stored units per metre"
_SATURATED = 65535


def read_depth(path: str | os.PathLike[str], units: str | float | None = None) -> torch.Tensor:
    """Read a PNG, TIFF, PFM, EXR or .npy depth map as float32 metres of shape (1, H, W).

    Zero, 65535 and non-finite values are holes, and become NaN.

    Args:
        path: A file with one channel, or three equal ones.
        units: "m", "mm", "tum", "kitti", "sunrgbd", or the number of stored units per metre.
            Float files default to metres. Integer files have no default.
    """
    per_metre = _units_per_metre(units)
    path = Path(path)
    try:
        stored = _single_channel(_decode(path))
        _check_encoding(stored, units)
    except ImportError as error:
        raise ImportError(
            f"read_depth needs {error.name}: pip install numpy OpenImageIO"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot read depth from {path}: {error}") from None

    saturated = torch.from_numpy(stored.astype("float64", order="C") == _SATURATED)
    if units == "sunrgbd":  # millimetres, with the 16 bits rotated left by 3
        stored = stored.astype("uint16")
        stored = (stored >> 3) | (stored << 13)
    metres = torch.from_numpy(stored.astype("float64", order="C") / per_metre).float()
    return metres.masked_fill(saturated | (metres == 0) | ~metres.isfinite(), math.nan)[None]


def parse_units(text: str) -> str | float:
    """`units` from a command line."""
    return text.lower() if text.isalpha() else float(text)


def _units_per_metre(units: object) -> float:
    if units is None:
        return 1
    if isinstance(units, str) and units in UNITS_PER_METRE:
        return UNITS_PER_METRE[units]
    if isinstance(units, numbers.Real) and 0 < float(units) < math.inf:
        return float(units)
    raise ValueError(f"units must be {_CHOICES}, not {units!r}")


def _check_encoding(stored: NDArray[Any], units: object) -> None:
    dtype = stored.dtype
    if dtype.kind not in "uif":
        raise ValueError(f"it holds {dtype.name} values, not distances")
    if dtype.kind != "f" and units is None:
        raise ValueError(f"its {dtype.name} values have no units. Set units to {_CHOICES}")
    if dtype.kind == "f" and units == "sunrgbd":
        raise ValueError(f"units='sunrgbd' is for 16-bit integers, and it holds {dtype.name}")
    if dtype.itemsize == 1 and isinstance(units, str) and units != "m":
        raise ValueError(
            f"it has 8 bits, too few for units={units!r}, so it is probably a preview. Use the "
            "16-bit original, or set units to the number of stored units per metre"
        )


def _single_channel(stored: NDArray[Any]) -> NDArray[Any]:
    import numpy as np

    shape = stored.shape
    while stored.ndim > 2 and stored.shape[0] == 1 and stored.shape[2:] not in ((1,), (3,)):
        stored = stored[0]
    if stored.ndim == 2:
        stored = stored[None]
    elif stored.ndim == 3 and stored.shape[2] in (1, 3):
        stored = stored.transpose(2, 0, 1)
    if stored.ndim != 3 or len(stored) not in (1, 3) or stored.size == 0:
        raise ValueError(f"its shape {shape} is not that of one image with one or three channels")
    first: NDArray[Any] = stored[0]
    if not all(np.array_equal(first, other, equal_nan=True) for other in stored[1:]):
        raise ValueError(
            "its channels differ, as in a photograph or a colour-mapped picture of depth. "
            "Use the file that holds the distances themselves"
        )
    return first


def _decode(path: Path) -> NDArray[Any]:
    import numpy as np

    with path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            try:
                return np.lib.format.read_array(file)
            except ValueError as error:
                raise ValueError(f"it is damaged, truncated or no plain array ({error})") from None
        if path.suffix.lower() == ".pfm":
            return _decode_pfm(file.read())
    return _decode_image(path)


def _decode_pfm(content: bytes) -> NDArray[Any]:
    # OpenImageIO misreads headers with CRLF or trailing spaces, and multiplies by the scale
    # field, of which stereo data sets mean only the sign.
    import numpy as np

    header = re.match(rb"P([fF])\s+(\d+)\s+(\d+)\s+(-?)\S+[^\n]*\n", content)
    if header is None:
        raise ValueError("it is damaged or truncated: there is no PFM header")
    kind, width, height, little_endian = header.groups()
    shape = (int(height), int(width), 3 if kind == b"F" else 1)
    pixels = content[header.end() :]
    if len(pixels) < 4 * math.prod(shape):
        raise ValueError(f"it is truncated: {len(pixels)} bytes are too few for shape {shape}")
    values = np.frombuffer(pixels, "<f4" if little_endian else ">f4", math.prod(shape))
    return values.reshape(shape)[::-1]


def _decode_image(path: Path) -> NDArray[Any]:
    import OpenImageIO as oiio

    as_stored = oiio.ImageSpec()
    as_stored.attribute("oiio:UnassociatedAlpha", 1)  # or values are multiplied by opacity
    image = oiio.ImageInput.open(str(path), as_stored)
    if image is None:
        raise ValueError(f"it is damaged, truncated or no image ({oiio.geterror().strip()})")
    try:
        spec = image.spec()
        channels = [c for c in range(spec.nchannels) if c != spec.alpha_channel]
        if spec.z_channel >= 0:  # renderers store depth beside colour
            channels = [spec.z_channel]
        pixels = image.read_image(0, 0, 0, spec.nchannels, spec.format)
        if pixels is None:
            raise ValueError(f"it is damaged or truncated ({image.geterror().strip()})")
        if image.seek_subimage(1, 0):
            raise ValueError("it holds several images. Save each depth map in its own file")
        return pixels[..., channels]
    finally:
        image.close()
