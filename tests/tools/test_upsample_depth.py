"""The depth upsampling example."""

import re
import sys

import pytest
import torch

from examples import upsample_depth as example


def test_a_slanted_edge_comes_back_sharp(device):
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(48.0), indexing="ij")
    behind = (x + 0.6 * y > 30)[None, None].to(device)
    truth, colour = 2.0 + behind, (0.2 + 0.5 * behind).expand(1, 3, -1, -1)
    coarse = example.cell_centres(truth, 4).clone()
    coarse[0, 0, 3, 2] = torch.nan
    torch.testing.assert_close(example.upsample_depth(coarse, colour), truth)


@pytest.mark.slow
def test_it_beats_bilinear_on_the_photograph(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    pytest.importorskip("skimage")
    picture = tmp_path / "depth.png"
    monkeypatch.setattr(sys, "argv", ["upsample_depth.py", "--picture", str(picture)])
    example.main()
    bilinear, ours = map(float, re.findall(r"error (\S+) cm", capsys.readouterr().out))
    assert ours < 0.9 * bilinear
    assert picture.stat().st_size > 10_000
