"""read_depth: formats, units, holes, and files that must be refused."""

import numpy as np
import pytest
import torch

from daconv import read_depth

oiio = pytest.importorskip("OpenImageIO")

MILLIMETRES = (500 + 37 * np.arange(35).reshape(5, 7)).astype("uint16")
METRES = (MILLIMETRES / 1000).astype("float32")


def pfm(values, header="{kind}\n{width} {height}\n-1.0\n", dtype="<f4"):
    height, width = values.shape[:2]
    text = header.format(kind="PF" if values.ndim == 3 else "Pf", width=width, height=height)
    return text.encode() + values[::-1].astype(dtype).tobytes()


def save(path, values, channel_names=None):
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, values)
    elif path.suffix.lower() == ".pfm":
        path.write_bytes(pfm(values))
    else:
        values = np.ascontiguousarray(np.atleast_3d(values))
        height, width, channels = values.shape
        spec = oiio.ImageSpec(
            width, height, channels, values.dtype.name.replace("float32", "float")
        )
        spec.attribute("oiio:UnassociatedAlpha", 1)
        if channel_names:
            spec.channelnames = channel_names
        output = oiio.ImageOutput.create(str(path))
        assert output.open(str(path), spec) and output.write_image(values) and output.close()
    return path


def assert_metres(depth, expected=METRES):
    assert depth.is_contiguous()
    expected = torch.tensor(expected, dtype=torch.float32)[None]
    torch.testing.assert_close(depth, expected, rtol=1e-6, atol=0, equal_nan=True)


FORMATS = [
    ("png", MILLIMETRES, "mm"),
    ("tif", MILLIMETRES, "mm"),
    ("npy", MILLIMETRES, "mm"),
    ("tiff", METRES, None),
    ("pfm", METRES, None),
    ("exr", METRES, None),
    ("npy", METRES, None),
]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("suffix", "values", "units"), FORMATS)
def test_formats_under_any_name(tmp_path, suffix, values, units, channels):
    values = np.dstack([values] * 3) if channels == 3 else values
    for name in (f"depth.{suffix}", f"scène 深度 %04d.{suffix.upper()}"):
        assert_metres(read_depth(str(save(tmp_path / name, values)), units))


@pytest.mark.parametrize(("suffix", "values", "units"), FORMATS)
@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.8])
def test_truncated_file_is_refused_by_name(tmp_path, suffix, values, units, kept):
    path = save(tmp_path / f"cut.{suffix}", np.tile(values, (8, 8)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cut.{suffix}.*truncated"):
        read_depth(path, units)


@pytest.mark.parametrize(
    ("units", "stored", "metres"),
    [
        ("m", 3, 3),
        ("mm", 1500, 1.5),
        ("tum", 7500, 1.5),
        ("kitti", 384, 1.5),
        ("sunrgbd", 12000, 1.5),
        ("sunrgbd", 6465, 9),  # past 8.192 m the top bits wrap round
        (4000, 6000, 1.5),
        (np.float32(0.5), 6, 12),
    ],
)
def test_units_and_integer_holes(tmp_path, units, stored, metres):
    path = save(tmp_path / "depth.png", np.array([[stored, 0, 65535]], "uint16"))
    assert_metres(read_depth(path, units), [[metres, np.nan, np.nan]])


@pytest.mark.parametrize("suffix", ["npy", "pfm", "exr", "tif"])
def test_float_holes(tmp_path, suffix):
    values = np.array([[1500, 0, np.nan, np.inf, -np.inf, 65535]], "float32")
    path = save(tmp_path / f"depth.{suffix}", np.dstack([values] * 3))
    assert_metres(read_depth(path, "mm"), [[1.5] + [np.nan] * 5])


@pytest.mark.parametrize(
    "values",
    [
        METRES[None],
        METRES[..., None],
        METRES[None, None],
        METRES[None, ..., None],
        np.stack([METRES] * 3),
        np.asfortranarray(METRES),
        METRES.astype(">f8"),
    ],
)
def test_array_layouts(tmp_path, values):
    assert_metres(read_depth(save(tmp_path / "depth.npy", values)))


@pytest.mark.parametrize(
    ("header", "dtype"),
    [
        ("Pf\n7 5\n1.0\n", ">f4"),
        ("Pf\r\n7 5\r\n-1.0\r\n", "<f4"),
        ("Pf \n7 5 \n-1.000000 \n", "<f4"),
        ("Pf\n7\n5\n-0.003922\n", "<f4"),
    ],
)
def test_pfm_headers(tmp_path, header, dtype):
    (tmp_path / "depth.pfm").write_bytes(pfm(METRES, header, dtype))
    assert_metres(read_depth(tmp_path / "depth.pfm"))


def test_opacity_is_ignored(tmp_path):
    values = np.dstack([MILLIMETRES] * 3 + [np.full_like(MILLIMETRES, 30000)])
    assert_metres(read_depth(save(tmp_path / "depth.png", values), "mm"))


def test_z_channel_of_a_render(tmp_path):
    values = np.dstack([METRES * 0.1, METRES * 0.2, METRES * 0.3, METRES * 0 + 1, METRES])
    assert_metres(read_depth(save(tmp_path / "render.exr", values, tuple("RGBAZ"))))


@pytest.mark.parametrize(
    ("name", "values", "units", "cause"),
    [
        ("raw.png", MILLIMETRES, None, "'m', 'mm', 'tum', 'kitti', 'sunrgbd', or a number"),
        ("jet.png", np.arange(105, dtype="uint8").reshape(5, 7, 3), 10, "colour-mapped"),
        ("jet.png", np.arange(140, dtype="uint8").reshape(5, 7, 4), None, "colour-mapped"),
        ("grey.png", MILLIMETRES.astype("uint8"), "mm", "8 bits"),
        ("float.npy", METRES, "sunrgbd", "16-bit integers"),
        ("mask.npy", METRES > 1, None, "bool"),
        ("video.npy", np.stack([METRES] * 4), None, r"\(4, 5, 7\)"),
        ("row.npy", METRES[0], None, r"\(7,\)"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, name, values, units, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_depth(save(tmp_path / name, values), units)


@pytest.mark.parametrize("units", ["cm", 0, -1, float("nan"), float("inf"), [1000]])
def test_bad_units(tmp_path, units):
    with pytest.raises(ValueError, match="units must be 'm', 'mm'"):
        read_depth(save(tmp_path / "depth.npy", METRES), units)


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_depth(tmp_path / "absent.png", "mm")


@pytest.mark.parametrize(
    ("folder", "units", "percent_holes", "least_median_most"),
    [
        ("8bit-disparity-middlebury", 1, 3.2, (22, 129, 220)),
        ("arkit-lowres-mm", "mm", 0, (1.566, 2.654, 3.512)),
        ("float-exr-cleargrasp", None, 13.6, (0.429, 0.619, 0.951)),
        ("float-npy-nan-arc2017", None, 51.3, (0.421, 0.573, 79.064)),
        ("float-pfm-inf-eth3d", None, 46.8, (8.1196, 10.666, 17.416)),
        ("kitti-lidar-256", "kitti", 80.5, (5.332, 13.844, 84.895)),
        ("nyuv2-projected-mm", "mm", 26.7, (1.390, 3.258, 6.625)),
        ("realsense-d415-gmrpd-mm", "mm", 31.5, (0.431, 1.947, 44.773)),
        ("sunrgbd-kinect2-rotated", "sunrgbd", 13.4, (0.640, 2.397, 3.783)),
        ("tum-5000", "tum", 19.2, (1.464, 2.415, 9.331)),
    ],
)
def test_real_files(data_folder, folder, units, percent_holes, least_median_most):
    (path,) = (data_folder / "depth_files" / folder).glob("depth.*")
    depth = read_depth(path, units)
    known = depth[~depth.isnan()]
    assert 100 * depth.isnan().float().mean() == pytest.approx(percent_holes, abs=0.05)
    figures = [known.min().item(), known.median().item(), known.max().item()]
    assert figures == pytest.approx(least_median_most, abs=6e-4)
