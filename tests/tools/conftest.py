"""Fixtures for the segmentation example's tests."""

import pytest
import torch


@pytest.fixture
def scenes(tmp_path):
    from support.scenes import write_scenes

    return write_scenes(tmp_path / "scenes")


@pytest.fixture
def run(scenes, monkeypatch):
    import segmentation

    from support.scenes import TINY

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)

    def run(out, *options, device="cpu"):
        out = scenes.parent / out
        argv = [str(scenes), "--out", str(out), "--device", device, *TINY, *options]
        segmentation.main(segmentation.parse_arguments(argv))
        return out

    return run
