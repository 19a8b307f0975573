"""read_depth: units, holes, real files, and what holds for every format."""

import gzip
import subprocess
import sys

import numpy as np
import pytest
import torch

from daconv import read_depth
from support.children import child_environment
from support.depth_files import METRES, MILLIMETRES, assert_metres, pfm, save

FORMATS = [
    ("png", MILLIMETRES, "mm"),
    ("tif", MILLIMETRES, "mm"),
    ("npy", MILLIMETRES, "mm"),
    ("tiff", METRES, None),
    ("pfm", METRES, None),
    ("exr", METRES, None),
    ("npy", METRES, None),
    ("npz", METRES, None),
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
        ("cityscapes", 385, 1.5),
        (4000, 6000, 1.5),
        (np.float32(0.5), 6, 12),
    ],
)
def test_units_and_integer_holes(tmp_path, units, stored, metres):
    path = save(tmp_path / "depth.png", np.array([[stored, 0, 65535]], "uint16"))
    assert_metres(read_depth(path, units), [[metres, np.nan, np.nan]])


@pytest.mark.parametrize("suffix", ["npy", "pfm", "exr", "tif"])
def test_float_holes(tmp_path, suffix):
    values = np.array([[1500, 65535, 65504, -1, 0, np.nan, np.inf, -np.inf, 1e9, 1e10, 3e38]], "f4")
    path = save(tmp_path / f"depth.{suffix}", np.dstack([values] * 3))
    assert_metres(read_depth(path, "mm"), [[1.5, 65.535, 65.504, -0.001] + [np.nan] * 7])


@pytest.mark.parametrize("suffix", ["npy", "tif"])
@pytest.mark.parametrize(
    ("dtype", "stored", "is_hole"),
    [
        ("uint16", 65535, True),
        ("uint16", 65504, False),
        ("int32", 65535, False),
        ("uint32", 65535, False),
        ("uint32", 2**32 - 1, True),
        ("uint8", 255, False),
        ("float16", 65504, True),
        ("float16", 65472, False),
        ("float64", 1e300, True),
    ],
)
def test_markers_belong_to_their_type(tmp_path, suffix, dtype, stored, is_hole):
    path, values = tmp_path / f"depth.{suffix}", np.array([[2, stored]], dtype)
    if suffix == "npy":
        np.save(path, values.astype(values.dtype.newbyteorder()))
    else:
        pytest.importorskip("tifffile").imwrite(path, values, byteorder=">")
    assert_metres(read_depth(path, 1), [[2, np.nan if is_hole else stored]])


def test_cityscapes_has_two_holes(tmp_path):
    path = save(tmp_path / "disparity.png", np.array([[0, 1, 2]], "uint16"))
    assert_metres(read_depth(path, "cityscapes"), [[np.nan, np.nan, 1 / 256]])


def test_airsim_has_the_top_row_first_in_every_format(tmp_path):
    (tmp_path / "depth.pfm").write_bytes(pfm(METRES[::-1]))
    assert_metres(read_depth(tmp_path / "depth.pfm", "airsim"))
    assert_metres(read_depth(save(tmp_path / "depth.npy", METRES), "airsim"))


def test_the_content_gives_the_format(tmp_path):
    assert_metres(read_depth(save(tmp_path / "depth.tif", METRES).rename(tmp_path / "depth.png")))


@pytest.mark.parametrize(
    ("name", "values", "units", "cause"),
    [
        ("raw.png", MILLIMETRES, None, "'m', 'mm', 'tum', 'kitti', 'sunrgbd', .* or a number"),
        ("jet.png", np.arange(105, dtype="uint8").reshape(5, 7, 3), 10, "colour-mapped"),
        ("jet.png", np.arange(140, dtype="uint8").reshape(5, 7, 4), None, "colour-mapped"),
        ("grey.png", MILLIMETRES.astype("uint8"), "mm", "8 bits"),
        ("float.npy", METRES, "sunrgbd", "16-bit integers"),
        ("mask.npy", METRES > 1, None, "bool"),
        ("float.npy", METRES, "cityscapes", "16-bit integers"),
        ("wide.npy", MILLIMETRES.astype("int32") << 8, "sunrgbd", "16-bit integers"),
        ("depth.bmp", MILLIMETRES.astype("uint8"), 1, "none of PNG, TIFF, EXR, PFM, PGM"),
        ("depth.jpg", MILLIMETRES.astype("uint8"), 1, "none of PNG, TIFF, EXR, PFM, PGM"),
        ("video.npy", np.stack([METRES] * 6), None, r"\(6, 5, 7\)"),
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


@pytest.mark.slow
def test_daconv_imports_without_the_decoders(tmp_path):
    script = """import sys
sys.modules.update(dict.fromkeys(["PIL", "tifffile", "imagecodecs", "OpenEXR"]))
import daconv.__main__
print(daconv.read_depth(sys.argv[1]).shape)
daconv.read_depth(sys.argv[2])"""
    paths = [save(tmp_path / name, METRES) for name in ("depth.npy", "depth.exr")]
    command = [sys.executable, "-c", script, *paths]
    finished = subprocess.run(command, capture_output=True, text=True, env=child_environment())
    assert "[1, 5, 7]" in finished.stdout
    assert "depth.exr without OpenEXR: pip install" in finished.stderr


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_depth(tmp_path / "absent.png", "mm")


@pytest.mark.parametrize(
    ("folder", "units", "percent_holes", "least_median_most"),
    [
        ("8bit-disparity-middlebury", 1, 3.2, (22, 129, 220)),
        ("airsim-pfm", "airsim", 0, (70.1875, 565.5, 16496)),
        ("blender-multilayer-exr", None, 82.22, (9.61719, 10.5156, 12.125)),
        ("red-only-exr", None, 99.44, (10, 11, 15)),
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
def test_real_files(real_file, folder, units, percent_holes, least_median_most):
    depth = read_depth(real_file(folder), units)
    assert 100 * depth.isnan().float().mean() == pytest.approx(percent_holes, abs=0.05)
    assert figures(depth) == pytest.approx(least_median_most, abs=6e-4)


def test_real_airsim_has_the_sky_on_top(real_file):
    rows = read_depth(real_file("airsim-pfm"), "airsim")[0].mean(1)
    assert rows[[0, -1]].tolist() == pytest.approx([12993.1, 76.31], rel=1e-4)


def test_real_little_endian_pgm(real_file):
    path = real_file("nyuv2-raw-pgm")
    with pytest.raises(ValueError, match="byte order"):
        read_depth(path, 1)
    codes = read_depth(path, 1, byte_order="little")
    assert figures(codes) == [839, 986, 2047]
    metres = (351.3 / (1092.5 - codes)).masked_fill(codes == 2047, torch.nan)
    assert figures(metres) == pytest.approx([1.3858, 3.26791, 6.69143], abs=1e-4)


def figures(depth):
    known = depth[~depth.isnan()]
    return [known.min().item(), known.median().item(), known.max().item()]


@pytest.fixture
def real_file(data_folder, tmp_path):
    def real_file(folder):
        (path,) = (data_folder / "depth_files" / folder).glob("depth.*")
        if path.suffix != ".gz":
            return path
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        return tmp_path / path.stem

    return real_file
