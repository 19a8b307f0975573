"""`python -m daconv demo`."""

import math

import pytest
import torch

from daconv import _C
from daconv.__main__ import main
from daconv._ops.similarity import similarity
from daconv.tools import demo, demo_picture

pytest.importorskip("skimage")
image = pytest.importorskip("matplotlib.image")


def test_the_motorcycle_is_in_metres_with_its_holes():
    colour, depth = demo.motorcycle()
    assert (colour.shape, depth.shape) == ((3, 500, 741), (1, 500, 741))
    known = depth[~depth.isnan()]
    assert 2.0 < known.min() < known.max() < 5.1
    assert 0.9 < known.numel() / depth.numel() < 0.95


@pytest.mark.slow
def test_the_demo_reports_and_draws(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path / "demo.png")]) == 0
    printed = capsys.readouterr().out
    assert "nn.Conv2d" in printed
    if not (_C.with_cuda and torch.cuda.is_available()):
        assert "Back end  cpu" in printed
    elif torch.cuda.get_device_capability() == (9, 0):
        assert "Back end  sm90" in printed
    assert image.imread(tmp_path / "demo.png").std() > 0.1


def test_the_demo_notices_a_wrong_result(tmp_path, monkeypatch):
    plain = similarity.plain
    monkeypatch.setattr(similarity, "plain", lambda *arguments: 0.9 * plain(*arguments))
    assert not demo.run(torch.rand(3, 20, 30), 0.2 * torch.rand(1, 20, 30), tmp_path / "demo.png")


def test_the_picture_shows_the_features_that_it_names():
    depth = torch.ones(1, 5, 5)
    depth[0, 2, 2] = 1.02  # farther as the tap of (0, 0), and with a nearer tap as a centre
    weight, features = demo_picture.lower_right_tap(depth, alpha=10, reach=2)
    assert weight[0].diagonal().tolist() == pytest.approx([math.exp(-0.2), 1] * 2 + [1], rel=1e-5)
    for name, feature in zip(demo_picture.FEATURE_NAMES, features, strict=True):
        expected, place = torch.zeros(5, 5), 0 if "farther" in name else 2
        expected[place, place] = 1 - 1.02 ** -int(name.split()[-1])
        torch.testing.assert_close(feature, expected)


def test_a_missing_folder_is_named(tmp_path):
    assert "nowhere" in main(["demo", "--output", str(tmp_path / "nowhere" / "demo.png")])


@pytest.fixture
def own_pair(tmp_path, monkeypatch):
    """A grey image, and at half its size a ramp of 100 mm a column with one hole."""
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    millimetres = (1000 + 100 * torch.arange(30)).repeat(20, 1)
    millimetres[5, 5] = 0
    Image.fromarray(millimetres.numpy().astype("uint16")).save("depth.png")
    Image.new("L", (60, 40), 100).save("rgb.jpg")
    Image.new("RGB", (40, 60)).save("upright.jpg")


def test_own_pair_reports_the_off_centre_weight(own_pair, capsys):
    assert main(["demo", "rgb.jpg", "depth.png", "--units", "1000", "--alpha", "5"]) == 0
    printed = capsys.readouterr().out
    assert "30x20, depth 1.00 to 3.90 m, 0.2% unknown" in printed
    assert "Weights   0.71 / " in printed  # 6 of 8 neighbours have exp(-0.5), and 2 have 1


def test_holes_do_not_count_as_similar():
    depth = torch.tensor([[[1.0, 2.0, torch.nan, 5.0]]])
    assert demo.mean_off_centre_weight(depth, 1.0) == pytest.approx(0.36788, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rgb.jpg", "two files"),
        ("rgb.jpg depth.png", "'mm', 'tum'"),
        ("absent.jpg depth.png --units mm", "absent.jpg"),
        ("upright.jpg depth.png --units mm", "40x60, but depth.png is 30x20"),
        ("--alpha -1", "at least 0"),
    ],
)
def test_bad_arguments_are_explained(own_pair, arguments, cause):
    assert cause in main(["demo", *arguments.split()])
