"""PNG."""

import struct
from typing import BinaryIO

import numpy as np

from daconv.depth_files.stored import (
    ORIENTATION_TAG,
    SEVERAL_IMAGES,
    Channels,
    Pixels,
    check_size,
    decoding,
    picture_channels,
    upright,
)

_HEADER = struct.Struct(">16xIIBB")
_GREY, _RGB = 0, 2  # colour types


def read_png(file: BinaryIO) -> Channels:
    from PIL.PngImagePlugin import PngImageFile  # Image.open has a lower size limit than ours

    with decoding():
        width, height, bits, colour_type = _HEADER.unpack(file.read(_HEADER.size))
    check_size(height, width)
    if colour_type == _GREY and bits < 8:
        raise ValueError(f"it has {bits} bits a pixel, as a mask has. Use the 16-bit original")

    with decoding():
        file.seek(0)
        PngImageFile(file).verify()  # loading skips checksums, and can be told to skip truncation
        file.seek(0)
        image = PngImageFile(file)
        # Pillow is the fastest, but keeps only 8 bits of each channel where there are several.
        pixels = np.asarray(image) if colour_type == _GREY else _decode_channels(file)
        orientation = image.getexif().get(ORIENTATION_TAG, 1) if "exif" in image.info else 1
    if image.n_frames > 1:
        raise ValueError(SEVERAL_IMAGES)
    if colour_type in (_GREY, _RGB) and "transparency" in image.info:  # GDAL's no-data value
        colours = np.atleast_3d(pixels)[..., :3]
        pixels = np.where((colours == image.info["transparency"]).all(2, keepdims=True), 0, colours)
    return upright(picture_channels(pixels), orientation)


def _decode_channels(file: BinaryIO) -> Pixels:
    from imagecodecs import png_decode

    file.seek(0)
    return png_decode(file.read())
