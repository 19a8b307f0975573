"""What every format's reader shares.

A reader returns the file's channels by name, upright, with their values as stored. It writes 0,
which is a hole in every encoding, wherever the file itself declares that it has no data.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
Channels = dict[str, Pixels]

MAX_PIXELS = 2**28
ORIENTATION_TAG = 274
SEVERAL_IMAGES = "it holds several images. Save each depth map in its own file"
UNKNOWN_FORMAT = (
    "its format is none of PNG, TIFF, EXR, PFM, PGM, .npy and .npz. Unpack it or convert it"
)


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"its {width}x{height} pixels are over the limit of 2^28. Cut it in tiles")
    if height < 1 or width < 1:
        raise ValueError(f"it has {width}x{height} pixels")


@contextmanager
def decoding() -> Iterator[None]:
    """For calls to a decoder, which may answer a bad file with an exception of any class."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"it is damaged or truncated ({error})") from None


def picture_channels(pixels: Pixels) -> Channels:
    """Names the channels of a grey or colour picture of shape (H, W) or (H, W, C)."""
    planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    return dict(zip(("Y", "YA", "RGB", "RGBA")[len(planes) - 1], planes, strict=True))


def upright(channels: Channels, orientation: int) -> Channels:
    """Applies a TIFF or Exif orientation tag."""
    if orientation not in range(9):  # some writers put 0 for "not set"
        raise ValueError(f"its orientation tag is {orientation}, not one of 1 to 8")
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return {
        name: (pixels.T if orientation > 4 else pixels)[::rows, ::columns]
        for name, pixels in channels.items()
    }
