"""The scores and the picture of a run."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from segmenter.frames import Frames


def score(predicted: Tensor, label: Tensor, classes: int) -> dict[str, float]:
    """Per cent, over labelled pixels. A class neither present nor predicted is left out."""
    pairs = (label.int() * (classes + 1) + predicted).flatten()
    confusion = pairs.bincount(minlength=(classes + 1) ** 2).view(classes + 1, -1)[1:, 1:].double()
    right = confusion.diagonal()
    iou = right / (confusion.sum(0) + confusion.sum(1) - right)
    return {
        "miou": 100 * iou.nanmean().item(),
        "pixel_accuracy": 100 * (right.sum() / confusion.sum()).item(),
    }


def draw(frames: Frames, predicted: Tensor, path: Path) -> None:
    palette = np.vstack([colormaps[name](range(20))[:, :3] for name in ("tab20", "tab20b")])

    def coloured(labels: Tensor) -> Any:
        classes = labels[0].long().cpu().numpy()
        return palette[(classes - 1) % len(palette)] * (classes > 0)[..., None]

    rows = range(0, len(predicted), math.ceil(len(predicted) / 5))
    figure = Figure(figsize=(10, 2 * len(rows)), layout="constrained")
    for row, axes in zip(rows, figure.subplots(len(rows), 4, squeeze=False), strict=True):
        pictures = {
            "colour": frames.rgb[row].permute(1, 2, 0).cpu().numpy(),
            "depth": frames.depth[row, 0].cpu().numpy(),
            "label": coloured(frames.label[row]),
            "prediction": coloured(predicted[row]),
        }
        for axis, (title, picture) in zip(axes, pictures.items(), strict=True):
            axis.imshow(picture, interpolation="nearest")
            axis.set_title(title if row == 0 else "")
            axis.set_axis_off()
    figure.savefig(path)
