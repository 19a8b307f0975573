"""TIFF, with the no-data tag, masks and overviews of GDAL's files."""

from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from daconv.depth_files.stored import (
    MAX_PIXELS,
    ORIENTATION_TAG,
    SEVERAL_IMAGES,
    Channels,
    Pixels,
    check_size,
    decoding,
    upright,
)

if TYPE_CHECKING:
    from tifffile import TiffPage

_NO_DATA_TAG = 42113
_RGB, _PALETTE = 2, 3  # photometric interpretations
_UNSPECIFIED = 0  # the meaning of an extra sample
_MAX_VALUES = 4 * MAX_PIXELS  # a header may claim 65535 channels


def read_tiff(file: BinaryIO) -> Channels:
    from tifffile import TiffFile

    with decoding():
        tiff = TiffFile(file)
        pages = [page.aspage() for page in tiff.pages]
        pages = [page for page in pages if not page.is_reduced] or pages
        image, *others = [page for page in pages if not page.is_mask]
        # ImageJ and tifffile can put a whole stack behind one page.
        is_stack = (tiff.is_imagej or tiff.is_shaped) and tiff.series[0].size > image.size
    if others or is_stack or image.imagedepth > 1:
        raise ValueError(SEVERAL_IMAGES)
    if image.photometric == _PALETTE and np.ptp(np.asarray(image.colormap), axis=0).any():
        raise ValueError("it is a colour-mapped picture. Use the file that holds the distances")

    planes = _decode(image)
    if (no_data := image.tags.valueof(_NO_DATA_TAG)) is not None:
        with decoding(), np.errstate(over="ignore"):
            planes[planes == float(no_data.replace(",", "."))] = 0
    for mask in (page for page in pages if page.is_mask):
        planes = np.where(_decode(mask), planes, 0)
    channels = dict(zip(_channel_names(image), planes, strict=True))
    return upright(channels, image.tags.valueof(ORIENTATION_TAG, 1))


def _decode(page: "TiffPage") -> Pixels:
    """Of shape (C, H, W)."""
    height, width = page.imagelength, page.imagewidth
    check_size(height, width)
    check_size(page.tilelength or 1, page.tilewidth or 1)
    if page.size > _MAX_VALUES:
        raise ValueError(f"its shape {page.shape} is over the limit of 2^30 values")
    with decoding():
        pixels = page.asarray(squeeze=False, maxworkers=1)
        return np.moveaxis(pixels, -1, 0).reshape(-1, height, width)


def _channel_names(page: "TiffPage") -> list[str]:
    count = page.samplesperpixel
    if page.photometric == _RGB and count in (3, 4):
        return list("RGBA"[:count])
    if count <= 2 and page.extrasamples != (_UNSPECIFIED,):  # not all writers declare opacity
        return list("YA"[:count])
    return [str(index) for index in range(count)]
