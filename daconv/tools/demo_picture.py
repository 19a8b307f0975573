"""The demo's picture: what the paper's layer and the depth bias see in a depth map."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import daconv

BLUR_SIZE = 15
TAPS_ACROSS = 120  # the shown tap is as far from its centre as in a feature map of this width
FEATURE_NAMES = ("nearer, rate 5", "farther, rate 5", "nearer, rate 40", "farther, rate 40")


def lower_right_tap(depth: Tensor, alpha: float, reach: int) -> tuple[Tensor, Tensor]:
    """The paper's weight, (1, H, W), and the bias's features, (4, H, W), at one tap of a window."""
    window = (1, reach, reach)  # stride, padding, dilation
    weight = daconv.depth_similarity(depth[None], 3, *window, alpha=alpha)[0, -1:]
    count = len(FEATURE_NAMES)
    one_feature_each = depth.new_zeros(count, count, 3, 3)
    one_feature_each[..., -1, -1] = torch.eye(count)
    zeros = depth.new_zeros(count, *depth.shape[1:])
    return weight, daconv.depth_bias2d(zeros, depth, one_feature_each, *window)


def save_picture(colour: Tensor, depth: Tensor, path: Path, alpha: float) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    height, width = colour.shape[-2:]
    reach = max(width // TAPS_ACROSS, 1)
    weight, features = lower_right_tap(depth, alpha, reach)
    bias = [(f"Depth bias: tap is {n}", features[i, None]) for i, n in enumerate(FEATURE_NAMES)]
    blur, window = f"{BLUR_SIZE}x{BLUR_SIZE} mean", (BLUR_SIZE, 1, BLUR_SIZE // 2, False, False)
    panels = [
        ("Colour", colour),
        (f"Plain {blur}", F.avg_pool2d(colour, *window)),
        (f"Depth-aware {blur}", daconv.depth_aware_avg_pool2d(colour, depth, *window, alpha=alpha)),
        ("Depth (yellow is near, black unknown)", depth),
        *bias[:2],
        (f"The paper's weight, alpha {alpha:.3g}", weight),
        *bias[2:],
    ]

    figure = Figure(figsize=(13, 12.6 * height / width + 1.3), layout="compressed")
    figure.supxlabel(
        f"Grey panels: 0 (black) to 1 (white), for the tap {reach} px down and to the right"
    )
    for axes, (title, image) in zip(figure.subplots(3, 3).flat, panels, strict=True):
        axes.set_title(title, fontsize="x-large")
        axes.set_xticks([])
        axes.set_yticks([])
        pixels = image.permute(1, 2, 0).cpu().numpy()
        if image is depth:
            colours = colormaps["viridis_r"].with_extremes(bad="black")
            farthest = depth.nanquantile(0.99).nan_to_num(1).item()  # sensors have far outliers
            shown = axes.imshow(pixels, colours, vmax=farthest, interpolation="nearest")
            figure.colorbar(shown, axes.inset_axes((-0.04, 0, 0.03, 1)), location="left", label="m")
        else:
            axes.imshow(pixels.clip(0, 1), "gray", vmin=0, vmax=1)
    figure.savefig(path, dpi=120)
