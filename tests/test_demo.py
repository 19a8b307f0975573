"""`python -m daconv demo`."""

import pytest
import torch

from daconv import _C, _plain, demo
from daconv.__main__ import main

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
    similarity = _plain.similarity
    monkeypatch.setattr(_plain, "similarity", lambda *arguments: 0.9 * similarity(*arguments))
    assert not demo.run(torch.rand(3, 20, 30), 0.2 * torch.rand(1, 20, 30), tmp_path / "demo.png")


def test_a_missing_folder_is_named(tmp_path):
    assert "nowhere" in main(["demo", "--output", str(tmp_path / "nowhere" / "demo.png")])
