"""read_depth: what is particular to each format."""

import os
import struct
import zipfile
import zlib

import numpy as np
import pytest
import torch

from daconv import read_depth
from support.depth_files import METRES, MILLIMETRES, assert_metres, pfm, save

exr = pytest.importorskip("OpenEXR")
tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")

HUGE = 40960


def with_hole(values, marker):
    values = values.copy()
    values[1, 2] = marker
    return values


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
        ("Pf\n# a comment\n7 5\n-1\n", "<f4"),
    ],
)
def test_pfm_headers(tmp_path, header, dtype):
    (tmp_path / "depth.pfm").write_bytes(pfm(METRES, header, dtype))
    assert_metres(read_depth(tmp_path / "depth.pfm"))


@pytest.mark.parametrize("after", [b"", b"\n"])
@pytest.mark.parametrize(
    "header",
    [b"P5\n7 5\n4095\n", b"P5 7 5 65535 ", b"P5\r\n# sensor\r\n7 5\r\n4095\r\n", b"P5 7 5 4095 \n"],
)
def test_pgm_values_are_as_stored(tmp_path, header, after):
    (tmp_path / "depth.pgm").write_bytes(header + MILLIMETRES.astype(">u2").tobytes() + after)
    assert_metres(read_depth(tmp_path / "depth.pgm", "mm"))


def test_pgm_whose_first_byte_is_a_line_feed(tmp_path):
    (tmp_path / "depth.pgm").write_bytes(b"P5 2 1 4095\n\n\x01\n\x02\n")
    assert_metres(read_depth(tmp_path / "depth.pgm", 1), [[2561, 2562]])


def test_pgm_as_text_and_in_8_bits(tmp_path):
    for content in (b"P2\n3 1\n4095\n7 # first\n0 100\n", b"P5 3 1 100\n\x07\x00\x64"):
        (tmp_path / "depth.pgm").write_bytes(content)
        assert_metres(read_depth(tmp_path / "depth.pgm", 1), [[7, np.nan, 100]])


@pytest.mark.parametrize("maximum", [4095, 65535])
def test_little_endian_pgm(tmp_path, maximum):
    path = tmp_path / "depth.pgm"
    path.write_bytes(b"P5 7 5 %d\n" % maximum + MILLIMETRES.astype("<u2").tobytes())
    with pytest.raises(ValueError, match=r"byte order.*Set byte_order"):
        read_depth(path, "mm")
    assert_metres(read_depth(path, "mm", byte_order="little"))


def test_pfm_with_more_than_its_pixels(tmp_path):
    path, content = tmp_path / "depth.pfm", pfm(np.full((5, 7), 0.01, "f4"))  # 0a d7 23 3c
    for changed, cause in (
        (content * 2, "several"),
        (content.replace(b"\n", b"\r\n"), "text mode"),
    ):
        path.write_bytes(changed)
        with pytest.raises(ValueError, match=cause):
            read_depth(path)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_files_from_pillow_and_opencv(tmp_path, suffix):
    path = tmp_path / f"depth.{suffix}"
    Image.fromarray(MILLIMETRES).save(path)
    assert_metres(read_depth(path, "mm"))
    assert pytest.importorskip("cv2").imwrite(str(path), MILLIMETRES)
    assert_metres(read_depth(path, "mm"))


def test_png_with_a_transparent_value(tmp_path):
    Image.fromarray(with_hole(MILLIMETRES, 9999)).save(tmp_path / "depth.png", transparency=9999)
    assert_metres(read_depth(tmp_path / "depth.png", "mm"), with_hole(METRES, np.nan))


def test_colour_png_with_a_transparent_value(tmp_path):
    grey = (MILLIMETRES // 10).astype("uint8")
    image = Image.fromarray(with_hole(grey, 255)).convert("RGB")
    image.save(tmp_path / "depth.png", transparency=(255, 255, 255))
    assert_metres(read_depth(tmp_path / "depth.png", 1), with_hole(1.0 * grey, np.nan))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_only_a_grey_palette_is_read(tmp_path, suffix):
    path, grey = tmp_path / f"depth.{suffix}", (MILLIMETRES // 10).astype("uint8")
    image = Image.fromarray(grey).convert("P")
    image.save(path)
    assert_metres(read_depth(path, 1), grey)
    image.putpalette(bytes(range(256)) * 3)
    image.save(path)
    with pytest.raises(ValueError, match="colour-mapped"):
        read_depth(path, 1)


def test_damaged_png_is_refused_whatever_pillow_was_told(tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    path = tmp_path / "depth.png"
    Image.fromarray(MILLIMETRES).save(path, compress_level=0)
    content = path.read_bytes()
    for damaged in (content[:-40], content[:-40] + b"?" + content[-39:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged or truncated"):
            read_depth(path, "mm")


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_several_images(tmp_path, suffix):
    first, second = (Image.new("L", (7, 5), value) for value in (1, 2))
    first.save(tmp_path / f"video.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(ValueError, match="several images"):
        read_depth(tmp_path / f"video.{suffix}", 1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_orientation_is_applied(tmp_path, suffix, orientation):
    from PIL.ImageOps import exif_transpose

    image = Image.fromarray(MILLIMETRES)
    image.getexif()[274] = orientation
    image.save(tmp_path / f"depth.{suffix}", exif=image.getexif())
    assert_metres(read_depth(tmp_path / f"depth.{suffix}", 1), np.array(exif_transpose(image)))


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_tiff_of_odd_bits_is_as_stored(tmp_path, bits):
    values = MILLIMETRES // 2
    full_scale = np.round(values / (2**bits - 1) * 65535).astype("uint16")
    path = save(tmp_path / "depth.tif", full_scale, **{"oiio:BitsPerSample": bits})
    assert_metres(read_depth(path, 1), values)


@pytest.mark.parametrize(
    ("dtype", "declared"),
    [
        ("float32", "-9999"),
        ("float32", "-3.40282346638529e+38"),
        ("float32", "-9999.9"),
        ("float64", "-1.7976931348623157e+308"),
        ("int16", "-32768"),
        ("uint16", "9999.0"),
    ],
)
def test_tiff_with_no_data_and_overviews(tmp_path, dtype, declared):
    values = with_hole(MILLIMETRES.astype(dtype), float(declared))
    with tifffile.TiffWriter(tmp_path / "map.tif") as writer:
        tags = [(42113, "s", 0, declared)]
        writer.write(values, compression="lzw", predictor=True, tile=(16, 16), extratags=tags)
        writer.write(values[::2, ::2], subfiletype=1)
    assert_metres(read_depth(tmp_path / "map.tif", "mm"), with_hole(METRES, np.nan))


def test_tiff_with_a_stack_behind_one_page(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([METRES, 2 * METRES]), truncate=True)
    with pytest.raises(ValueError, match="several images"):
        read_depth(tmp_path / "stack.tif")


def test_tiff_with_a_mask(tmp_path):
    with tifffile.TiffWriter(tmp_path / "map.tif") as writer:
        writer.write(METRES)
        writer.write(with_hole(METRES > 0, False), subfiletype=4, photometric="mask")
    assert_metres(read_depth(tmp_path / "map.tif"), with_hole(METRES, np.nan))


@pytest.mark.parametrize(("top", "left"), [(2, 1), (-2, -3), (6, 8), (-1, 4), (20, 0), (-9, -9)])
def test_exr_data_lies_in_its_display_window(tmp_path, top, left):
    def window(top, left, height, width):
        return np.int32([100 + left, top - 50]), np.int32([99 + left + width, top - 51 + height])

    header = {"displayWindow": window(0, 0, 9, 10), "dataWindow": window(top, left, 5, 7)}
    exr.File(header, {"Z": METRES}).write(str(tmp_path / "crop.exr"))
    canvas = np.full((60, 60), np.nan)
    canvas[20 + top :, 20 + left :][:5, :7] = METRES
    assert_metres(read_depth(tmp_path / "crop.exr"), canvas[20:29, 20:30])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_exr_in_forked_workers_after_the_parent(tmp_path):
    values = np.tile(METRES, (40, 1))  # several blocks, to be shared out between threads
    path, threads = save(tmp_path / "depth.exr", values), exr.global_thread_count()
    exr.set_global_thread_count(2)
    try:
        assert_metres(read_depth(path), values)
        options = {"num_workers": 1, "timeout": 30, "multiprocessing_context": "fork"}
        (depth,) = torch.utils.data.DataLoader([path], None, collate_fn=read_depth, **options)
    finally:
        exr.set_global_thread_count(threads)
    assert_metres(depth, values)


def huge_tiff(path):
    tile = zlib.compress(bytes(1024**2))
    shapes = {"shape": (HUGE, HUGE), "tile": (1024, 1024), "dtype": "uint8"}
    tifffile.imwrite(path, iter([tile] * 40**2), compression="zlib", **shapes)


def huge_png(path):
    content = save(path.with_suffix(".png"), MILLIMETRES).read_bytes()
    path.write_bytes(content[:16] + struct.pack(">II", HUGE, HUGE) + content[24:])


def huge_exr(path):
    header = {"displayWindow": (np.int32([0, 0]), np.int32([HUGE - 1] * 2))}
    exr.File(header, {"Z": METRES}).write(str(path))


def huge_npz(path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (HUGE, HUGE)}
    with zipfile.ZipFile(path, "w") as archive, archive.open("depth.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)


def huge_pgm(path):
    path.write_bytes(b"P5 %d %d 255\n" % (HUGE, HUGE))


@pytest.mark.parametrize("write", [huge_tiff, huge_png, huge_exr, huge_npz, huge_pgm])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, write):
    write(tmp_path / "huge")
    with pytest.raises(ValueError, match=r"40960x40960 pixels are over the limit of 2\^28"):
        read_depth(tmp_path / "huge", 1)
