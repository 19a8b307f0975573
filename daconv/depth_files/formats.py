"""Hands a file to its format's reader, by its first bytes."""

from typing import BinaryIO

from daconv.depth_files.channels import depth_channel
from daconv.depth_files.netpbm import read_netpbm
from daconv.depth_files.numpy_files import read_npy, read_npz
from daconv.depth_files.openexr import read_exr
from daconv.depth_files.png import read_png
from daconv.depth_files.stored import UNKNOWN_FORMAT, Pixels
from daconv.depth_files.tiff import read_tiff

SIGNATURE_BYTES = 4


def read_stored(
    file: BinaryIO, channel: str | int | None, byte_order: str | None, top_row_first: bool
) -> Pixels:
    """The depth channel, of shape (H, W), with its values as stored."""
    signature = file.read(SIGNATURE_BYTES)
    file.seek(0)
    if len(signature) < SIGNATURE_BYTES:
        raise ValueError("it is empty or truncated")
    if signature == b"\x89PNG":
        channels = read_png(file)
    elif signature in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        channels = read_tiff(file)
    elif signature == b"v/1\x01":
        channels = read_exr(file)
    elif signature[:2] in (b"Pf", b"PF", b"P2", b"P3", b"P5", b"P6"):
        channels = read_netpbm(file.read(), byte_order, top_row_first)
    elif signature == b"\x93NUM":
        channels = read_npy(file)
    elif signature == b"PK\x03\x04":
        channels, channel = read_npz(file, channel)
    else:
        raise ValueError(UNKNOWN_FORMAT)

    if (dtype := next(iter(channels.values())).dtype).kind not in "uif":
        raise ValueError(f"it holds {dtype.name} values, not distances")
    return depth_channel(channels, channel)
