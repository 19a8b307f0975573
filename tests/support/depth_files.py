"""Small depth maps, and ways to save them."""

import numpy as np
import pytest
import torch

MILLIMETRES = (500 + 37 * np.arange(35).reshape(5, 7)).astype("uint16")
METRES = (MILLIMETRES / 1000).astype("float32")


def pfm(values, header="{kind}\n{width} {height}\n-1.0\n", dtype="<f4"):
    height, width = values.shape[:2]
    text = header.format(kind="PF" if values.ndim == 3 else "Pf", width=width, height=height)
    return text.encode() + values[::-1].astype(dtype).tobytes()


def save(path, values, channel_names=None, **attributes):
    """Pictures are written by OpenImageIO, which shares no Python code with the readers."""
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        with path.open("wb") as file:
            (np.save if suffix == ".npy" else np.savez_compressed)(file, values)
        return path
    if suffix == ".pfm":
        path.write_bytes(pfm(values))
        return path

    oiio = pytest.importorskip("OpenImageIO")
    values = np.ascontiguousarray(np.atleast_3d(values))
    height, width, channels = values.shape
    kind = {"float16": "half", "float32": "float"}.get(values.dtype.name, values.dtype.name)
    spec = oiio.ImageSpec(width, height, channels, kind)
    for name, value in {"oiio:UnassociatedAlpha": 1, **attributes}.items():
        spec.attribute(name, value)
    if channel_names:
        spec.channelnames = channel_names
    output = oiio.ImageOutput.create(str(path))
    assert output.open(str(path), spec) and output.write_image(values) and output.close()
    return path


def assert_metres(depth, expected=METRES):
    assert depth.is_contiguous()
    expected = torch.tensor(np.array(expected), dtype=torch.float32)[None]
    torch.testing.assert_close(depth, expected, rtol=1e-6, atol=0, equal_nan=True)
