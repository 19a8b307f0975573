"""NumPy's .npy and .npz."""

import zipfile
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from daconv.depth_files.channels import depth_names, way_out
from daconv.depth_files.stored import UNKNOWN_FORMAT, Channels, Pixels, check_size, decoding

_MAX_CHANNELS = 4


def read_npy(file: IO[bytes]) -> Channels:
    with decoding():
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.kind not in "uif":
        raise ValueError(f"it holds {dtype.name} values, not distances")
    check_size(*_planes(np.broadcast_to(False, shape)).shape[1:])
    file.seek(0)
    with decoding():
        planes = _planes(npy.read_array(file))
    return {str(index): plane for index, plane in enumerate(planes)}


def read_npz(file: BinaryIO, wanted: str | int | None) -> tuple[Channels, str | int | None]:
    """The channels of the one array that is depth, and `wanted` unless it named that array."""
    with decoding():
        archive = zipfile.ZipFile(file)
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise ValueError(UNKNOWN_FORMAT)
    if str(wanted) in names:
        chosen, wanted = [str(wanted)], None
    elif wanted is None or str(wanted).isdecimal():
        chosen = names if len(names) == 1 else depth_names(names)
    else:
        raise ValueError(f"it has no array {wanted!r}. {way_out(names)}")
    if len(chosen) != 1:
        raise ValueError(f"it holds several arrays. {way_out(names)}")
    with decoding():
        member = archive.open(f"{chosen[0]}.npy")
    return read_npy(member), wanted


def _planes(array: Pixels) -> Pixels:
    """As (C, H, W), from channels first, last or absent, under any batch axes of size 1."""
    shape = array.shape
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        return array[None]
    if array.ndim != 3 or not 0 < min(len(array), array.shape[2]) <= _MAX_CHANNELS:
        raise ValueError(f"its shape {shape} is not that of one image with up to four channels")
    channels_last = array.shape[2] in (1, 3) or array.shape[2] < len(array)
    return np.moveaxis(array, 2, 0) if channels_last else array
