"""Depth files, read as metres with NaN for holes.

NumPy and each format's library are imported when a file needs them, so `daconv` imports without.
"""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import torch

from daconv.depth_files.units import PRESETS, encoding_of, parse_units

__all__ = ["add_reading_options", "depth_reader", "parse_units", "read_depth"]


def read_depth(
    path: str | os.PathLike[str],
    units: str | float | None = None,
    *,
    channel: str | int | None = None,
    byte_order: Literal["big", "little"] | None = None,
) -> torch.Tensor:
    """Read a depth map as float32 metres of shape (1, H, W), with NaN for holes.

    Holes are 0, NaN, infinities, the file's declared no-data value, 65535 in 16-bit integers, and
    a renderer's background: 1e9 and above, or 65504 in 16-bit floats.

    Args:
        path: A PNG, TIFF, EXR, PFM, PGM, .npy or .npz file.
        units: "m", "mm", "tum", "kitti", "sunrgbd", "airsim", "cityscapes", or the number of
            stored units per metre. Float files default to metres. Integer files have no default.
        channel: The name or index of the channel, or the name of the layer or array, that holds
            depth. Needed only where the file leaves that open.
        byte_order: Of a 16-bit PGM file. Needed only where it seems not to be the standard "big".
    """
    encoding = encoding_of(units)
    if byte_order not in (None, "big", "little"):
        raise ValueError(f"byte_order must be 'big' or 'little', not {byte_order!r}")
    try:
        from daconv.depth_files.formats import read_stored
        from daconv.depth_files.metres import to_metres

        with Path(path).open("rb") as file:
            stored = read_stored(file, channel, byte_order, encoding.top_row_first)
        return torch.from_numpy(to_metres(stored, encoding)[None])
    except ModuleNotFoundError as error:
        raise ImportError(
            f"cannot read depth from {path} without {error.name}: "
            "pip install imagecodecs numpy OpenEXR pillow tifffile"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot read depth from {path}: {error}") from None


def add_reading_options(parser: argparse.ArgumentParser, units: str | None = None) -> None:
    """Gives a command line `read_depth`'s options, with `units` as the default."""
    add = parser.add_argument_group("depth files").add_argument
    choices = f"{', '.join(PRESETS)}, or stored units per metre"
    add("--units", type=parse_units, default=units, help=choices + f" ({units})" * bool(units))
    add("--channel", help="name or index of the depth channel, where a file leaves that open")
    add("--byte-order", choices=["big", "little"], help="of 16-bit PGM files")


def depth_reader(options: argparse.Namespace) -> Callable[[Path], torch.Tensor]:
    """`read_depth` with the options that `add_reading_options` added."""
    return functools.partial(
        read_depth, units=options.units, channel=options.channel, byte_order=options.byte_order
    )
