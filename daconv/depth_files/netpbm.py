"""PFM and PGM: a line or three of text, and then a plain array, which NumPy reads.

Image libraries stretch PGM's values to its maximum, multiply by PFM's scale, of which stereo data
sets mean only the sign, or start at the wrong byte after a header with CRLF or trailing spaces.
"""

import math
import re

import numpy as np

from daconv.depth_files.stored import (
    SEVERAL_IMAGES,
    Channels,
    Pixels,
    check_size,
    decoding,
    picture_channels,
)

_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_HEADER = re.compile(rb"P(.)%b(\d{1,18})%b(\d{1,18})%b([-+\d][^\s#]*)" % (_GAP, _GAP, _GAP))
_END_OF_LINE = re.compile(rb"[ \t]*(?:#[^\r\n]*)?\r?\n")
_ROUGHER = 3  # real depth in the wrong byte order is some hundred times rougher


def read_netpbm(content: bytes, byte_order: str | None, top_row_first: bool) -> Channels:
    header = _HEADER.match(content)
    if header is None:
        raise ValueError("it is damaged or truncated: there is no PFM or PGM header")
    kind, width, height, scale = header.groups()
    shape = (int(height), int(width), 3 if kind in b"F36" else 1)
    check_size(*shape[:2])
    body = content[header.end() :]
    if kind in b"fF":
        pixels = _binary(body, shape, np.dtype("<f4" if scale.startswith(b"-") else ">f4"))
        return picture_channels(pixels if top_row_first else pixels[::-1])

    if not (scale.isdigit() and 0 < (maximum := int(scale)) < 2**16):
        raise ValueError(f"it is damaged: its header gives {scale!r} as the largest value")
    dtype = np.dtype("u1" if maximum < 256 else "<u2" if byte_order == "little" else ">u2")
    if kind in b"23":
        with decoding():
            words = re.sub(rb"#[^\r\n]*", b"", body).split()
            return picture_channels(np.array(words, dtype).reshape(shape))
    pixels = _binary(body, shape, dtype)
    if dtype.itemsize == 2 and byte_order is None and _seems_swapped(pixels, maximum):
        raise ValueError(
            "its byte order seems to be little-endian, as in raw NYUv2, though PGM's standard is "
            "big-endian. Set byte_order to 'little', or to 'big' if it follows the standard"
        )
    return picture_channels(pixels)


def _binary(body: bytes, shape: tuple[int, int, int], dtype: np.dtype) -> Pixels:
    size = math.prod(shape) * dtype.itemsize
    # One blank ends the header. More are its line's end only if the pixels can spare them.
    line = _END_OF_LINE.match(body)
    start = line.end() if line and len(body) - line.end() >= size else 1
    if len(body) - start < size:
        raise ValueError(f"it is truncated: its header promises {size} bytes of pixels")
    if surplus := body[start + size :].strip():
        raise ValueError(
            SEVERAL_IMAGES
            if _HEADER.match(surplus)
            else f"it is damaged: it has more than the {size} bytes of pixels that its header "
            "promises, as when a file is written or copied in text mode"
        )
    return np.frombuffer(body, dtype, math.prod(shape), start).reshape(shape)


def _seems_swapped(pixels: Pixels, maximum: int) -> bool:
    swapped = pixels.byteswap()
    if (pixels.max() > maximum) != (swapped.max() > maximum):
        return bool(pixels.max() > maximum)
    if swapped.max() < 256:  # 8 bits shifted into the high byte
        return False
    return _roughness(pixels) > _ROUGHER * _roughness(swapped)


def _roughness(pixels: Pixels) -> float:
    """The sum of the steps from each value to the next, passing over holes."""
    known = pixels[(pixels != 0) & (pixels != 65535)].astype(np.int32)
    return float(np.abs(np.diff(known)).sum())
