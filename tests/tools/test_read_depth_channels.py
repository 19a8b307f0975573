"""read_depth: which channel, layer or array is depth."""

import numpy as np
import pytest

from daconv import read_depth
from support.depth_files import METRES, MILLIMETRES, assert_metres, save


def render(path, names):
    """Channels marked with * hold the depth, and each other one a picture of its own."""
    names = names.split(",")
    planes = [METRES if "*" in name else METRES / (2 + i) for i, name in enumerate(names)]
    return save(path / "render.exr", np.dstack(planes), [name.strip("*") for name in names])


@pytest.mark.parametrize(
    "names",
    [
        "R,G,B,A,Z*",
        "Y,Z*",
        "R,G,B,depth*",
        "V*",
        "Image.R*,Image.G*,Image.B*,Image.A",
        "Color.R,Depth.V*,Normal.X,Normal.Y,Normal.Z",
        "View Layer.Combined.R,View Layer.Mist.Z,View Layer.Depth.Z*,View Layer.Denoising Depth.Z",
        "R,G,B,N.x,N.y,N.z,P.X,P.Y,P.Z,Z.Z*",
        "R,G,B,VRayZDepth.R*,VRayZDepth.G*,VRayZDepth.B*",
        "R,G,B,FinalImageWorldDepth.R*,FinalImageWorldDepth.G*,FinalImageWorldDepth.B*",
        "R,G,B,tangent.X,tangent.Y,tangent.Z,depth.T*",
    ],
)
def test_the_depth_pass_of_a_render(tmp_path, names):
    assert_metres(read_depth(render(tmp_path, names)))


@pytest.mark.parametrize(
    "names",
    [
        "Normal.X,Normal.Y,Normal.Z",
        "Normal.X*,Normal.Y*,Normal.Z*",
        "X,Y,Z",
        "Normal.Z",
        "ViewLayer.Mist.Z",
        "R,G,B,Mist.Z",
        "R*,G*,B*,other.R",
        "left.Z,right.Z",
        "Front.Depth.Z,Back.Depth.Z",
        "R,G,B",
    ],
)
def test_a_render_that_leaves_it_open_lists_its_channels(tmp_path, names):
    with pytest.raises(ValueError, match=r"render.exr.*Set channel") as refusal:
        read_depth(render(tmp_path, names))
    assert all(repr(name.strip("*")) in str(refusal.value) for name in names.split(","))


@pytest.mark.parametrize("channel", ["Back.Depth.Z", "Back.Depth"])
def test_naming_a_channel_or_layer(tmp_path, channel):
    path = render(tmp_path, "Z,Front.Depth.Z,Back.Depth.Z*")
    assert_metres(read_depth(path, channel=channel))
    with pytest.raises(ValueError, match=r"no channel 'Side'.*'Back.Depth.Z'"):
        read_depth(path, channel="Side")


@pytest.mark.parametrize("channel", [3, "3"])
@pytest.mark.parametrize("suffix", ["npy", "npz", "tif", "png"])
def test_naming_a_channel_by_index(tmp_path, suffix, channel):
    path = save(tmp_path / f"rgbd.{suffix}", np.dstack([MILLIMETRES // n for n in (4, 3, 2, 1)]))
    assert_metres(read_depth(path, "mm", channel=channel))


@pytest.mark.parametrize("index", [0, 2])  # OpenCV's first channel is blue
@pytest.mark.parametrize("suffix", ["exr", "tif", "pfm", "npy"])
def test_depth_in_one_colour_beside_zeros(tmp_path, suffix, index):
    values = np.zeros((5, 7, 3), "float32")
    values[..., index] = METRES
    assert_metres(read_depth(save(tmp_path / f"depth.{suffix}", values)))


@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_alpha_is_ignored_unless_it_may_hold_a_byte_of_depth(tmp_path, suffix, colours):
    def saved(grey, alpha):
        values = np.dstack([grey] * colours + [alpha])
        return save(tmp_path / f"depth.{suffix}", values, [*"RGB"[:colours], "A"])

    assert_metres(read_depth(saved(MILLIMETRES, np.full_like(MILLIMETRES, 30000)), "mm"))
    high, low = (byte.astype("uint8") for byte in divmod(MILLIMETRES, 256))
    assert_metres(read_depth(saved(high, np.full_like(high, 255)), 1), high)
    for pair in ((high, low), (low, high)):
        with pytest.raises(ValueError, match=r"split over grey and alpha|channels differ"):
            read_depth(saved(*pair), 1000)


def test_parts_of_an_exr(tmp_path):
    exr = pytest.importorskip("OpenEXR")

    def saved(**parts):
        path = str(tmp_path / "parts.exr")
        exr.File([exr.Part({}, channels, name) for name, channels in parts.items()]).write(path)
        return path

    vector = dict.fromkeys("XYZ", METRES / 2)
    assert_metres(read_depth(saved(rgb={"R": METRES / 2}, N=vector, depth={"Y": METRES})))
    assert_metres(read_depth(saved(first=vector, second={"Z": METRES})))
    stereo = saved(left={"Z": METRES / 2}, right={"Z": METRES})
    assert_metres(read_depth(stereo, channel="right"))
    with pytest.raises(ValueError, match=r"several depth layers.*'left.Z', 'right.Z'"):
        read_depth(stereo)


def test_arrays_of_an_npz(tmp_path):
    path = tmp_path / "frame.npz"
    np.savez(path, intrinsics=np.eye(3), depth=METRES, note=np.array({}))
    assert_metres(read_depth(path))
    np.savez(path, left=METRES / 2, right=METRES)
    assert_metres(read_depth(path, channel="right"))
    for channel in (None, "middle"):
        with pytest.raises(ValueError, match="'left', 'right'"):
            read_depth(path, channel=channel)
