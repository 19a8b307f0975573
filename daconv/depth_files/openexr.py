"""OpenEXR, with its layers, parts and windows."""

from typing import Any, BinaryIO

import numpy as np

from daconv.depth_files.stored import Channels, Pixels, check_size, decoding


def read_exr(file: BinaryIO) -> Channels:
    import OpenEXR

    with decoding():
        headers = [part.header for part in OpenEXR.File(file, header_only=True).parts]
    for header in headers:
        check_size(*_size(header["dataWindow"]))
        check_size(*_size(header["displayWindow"]))
        if header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile):
            raise ValueError("it is a deep image, with many depths a pixel. Flatten it")
        if any((each.xSampling, each.ySampling) != (1, 1) for each in header["channels"]):
            raise ValueError("it has subsampled channels, as a photograph has. Save depth in full")

    file.seek(0)
    with decoding():
        # A forked DataLoader worker would wait for ever for its parent's threads.
        parts = OpenEXR.File(file, separate_channels=True, num_threads=0).parts
    if len(parts) < len(headers):  # the library leaves out the parts that it cannot read
        raise ValueError("it is damaged or truncated")

    names = [name for part in parts for name in part.channels]
    channels = {}
    for part in parts:
        for name, channel in part.channels.items():
            needs_part = len(parts) > 1 and ("." not in name or names.count(name) > 1)
            key = f"{part.name()}.{name}" if needs_part else name
            channels[key] = _in_display_window(channel.pixels, part.header)
    return channels


def _size(window: Any) -> tuple[int, int]:
    (left, top), (right, bottom) = window
    return int(bottom) - int(top) + 1, int(right) - int(left) + 1


def _in_display_window(pixels: Pixels, header: dict[str, Any]) -> Pixels:
    """A file may store less than the picture, or a margin beyond it."""
    data, display = header["dataWindow"], header["displayWindow"]
    if np.array_equal(data, display):
        return pixels
    picture = np.zeros(_size(display), pixels.dtype)
    left, top = (
        int(start) - int(origin) for start, origin in zip(data[0], display[0], strict=True)
    )
    visible = pixels[max(-top, 0) :, max(-left, 0) :]
    target = picture[max(top, 0) :, max(left, 0) :][: len(visible), : visible.shape[1]]
    target[:] = visible[: len(target), : target.shape[1]]
    return picture
