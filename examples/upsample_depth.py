"""Enlarge a coarse depth map along the colour image's edges (joint bilateral upsampling).

    python examples/upsample_depth.py [--scale 8] [--picture upsampled.png]

It takes the demo's photograph, so it needs `pip install ".[demo]"`.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import daconv
from daconv.tools.demo import motorcycle

KERNEL = 5


def nearness(scale: int, sigma: float, like: Tensor) -> Tensor:
    """The log of a Gaussian of the distance from each fine pixel to each tap, as (taps, H, W)."""
    taps = torch.arange(KERNEL, device=like.device)[:, None] - KERNEL // 2
    rows, columns = (
        (taps - (torch.arange(size, device=like.device) % scale - scale // 2) / scale) ** 2
        for size in like.shape[2:]
    )
    return (rows[:, None, :, None] + columns[None, :, None, :]).flatten(0, 1) / (-2 * sigma**2)


def cell_centres(image: Tensor, scale: int) -> Tensor:
    return image[..., scale // 2 :: scale, scale // 2 :: scale]


def upsample_depth(
    coarse: Tensor, colour: Tensor, sigma_colour: float = 0.06, sigma_space: float = 0.5
) -> Tensor:
    """Each fine pixel gets the mean of the coarse depths that lie near it and have its colour.

    `colour` is (N, 3, h * scale, w * scale). `coarse` is (N, 1, h, w), with the depth at the centre
    of each of its cells and NaN for holes. `sigma_space` is in coarse pixels.
    """
    scale = colour.size(2) // coarse.size(2)
    known = coarse.isfinite()
    fine = colour / sigma_colour
    centres = cell_centres(fine, scale)

    # -|fine - centre|^2 / 2 is a dot product, but for a term that the softmax ignores.
    offsets = (-0.5 * centres.square().sum(1, keepdim=True)).where(known, -1e30)
    query, key = F.pad(fine, (0, 0, 0, 0, 0, 1), value=1), torch.cat([centres, offsets], 1)
    likeness = daconv.local_dot2d(query, key, KERNEL, upsample=scale, padding_mode="replicate")
    filters = (likeness + nearness(scale, sigma_space, colour)).softmax(2)

    values = torch.cat([coarse.where(known, 0), known], 1)
    sums = daconv.local_filter2d(values, filters, KERNEL, upsample=scale, padding_mode="replicate")
    return sums[:, :1] / sums[:, 1:]  # NaN where the whole window is a hole


def save_picture(colour: Tensor, depths: dict[str, Tensor], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 10), layout="compressed")
    first, *others = figure.subplots(2, 2).flat
    first.imshow(colour[0].permute(1, 2, 0).cpu().numpy())
    first.set_title("Colour")
    nearest, farthest = depths["Measured"].nanquantile(colour.new_tensor([0.0, 1.0])).tolist()
    for axes, (title, depth) in zip(others, depths.items(), strict=True):
        axes.imshow(
            depth[0, 0].cpu().numpy(),
            "viridis_r",
            vmin=nearest,
            vmax=farthest,
            interpolation="nearest",
        )
        axes.set_title(title)
    for axes in figure.axes:
        axes.set_axis_off()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=8)
    parser.add_argument("--picture", type=Path, default=Path("upsampled.png"))
    options = parser.parse_args()
    scale, device = options.scale, "cuda" if torch.cuda.is_available() else "cpu"
    colour, truth = (
        image[None, :, : image.size(1) // scale * scale, : image.size(2) // scale * scale].to(
            device
        )
        for image in motorcycle()
    )
    coarse = cell_centres(truth, scale)
    results = {
        "Bilinear": F.interpolate(coarse, scale_factor=scale, mode="bilinear"),
        "Along the colour's edges": upsample_depth(coarse, colour),
    }
    scored = (truth + sum(results.values())).isfinite()
    for name, depth in results.items():
        print(f"{name}: mean error {100 * (depth - truth)[scored].abs().mean():.2f} cm")
    save_picture(colour, {"Measured": truth} | results, options.picture)
    print(f"Wrote {options.picture}")


if __name__ == "__main__":
    main()
