"""Converts other people's architectures, with random weights, at an even and an odd size.

    python -m benchmarks.sweep [NAME ...]

Each must equal the original, with the depth bias on any depth and with the paper's layer on flat
depth, and each layer must get the depth that harness/centroids.py says.
"""

import math
import sys
import warnings
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves

import daconv
from benchmarks.architectures import ARCHITECTURES
from harness.centroids import centroids

ROUNDING = 0.51  # of a pixel


class Result(NamedTuple):
    layers: int
    checked: int  # layers with pixels of which the oracle knows the place
    excess: float  # in pixels, beyond the oracle's bounds
    paper: str


def tensors(output):
    leaves = tree_leaves(output.to_tuple() if hasattr(output, "to_tuple") else output)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def depths_given(net, image, call):
    """For each layer, the (row, column) of the depth in each of its calls, and the output."""
    height, width = image.shape[-2:]
    depth = 1 + torch.arange(float(height * width)).view(1, 1, height, width)
    given, hooks = {}, []
    for name, module in net.named_modules():
        if isinstance(module, daconv.DepthBias2d):
            calls = given[name.removesuffix(".depth_bias")] = []
            hooks.append(module.register_forward_pre_hook(lambda _, a, c=calls: c.append(a[1][0])))
    with daconv.use_depth(depth):
        output = call(net, image)
    for hook in hooks:
        hook.remove()
    place = lambda value: torch.stack([((value - 1) / width).floor(), (value - 1) % width])  # noqa: E731
    return {name: list(map(place, calls)) for name, calls in given.items()}, output


def excess(ours, bounds, size):
    """The largest distance from the bounds, or NaN if nothing could be compared."""
    if ours.shape[1:] != bounds.shape[1:]:  # a subclass's padding, which the bias does not have
        rows, columns = (
            (a - b) // 2 for a, b in zip(ours.shape[1:], bounds.shape[1:], strict=True)
        )
        ours = ours[:, rows : rows + bounds.size(1), columns : columns + bounds.size(2)]
    low, high = bounds[:2], bounds[2:]
    inside = ((low >= 0) & (high <= torch.tensor(size).view(2, 1, 1) - 1)).all(0)
    unknown = ours.isnan().any(0)
    if (inside & unknown)[3:-3, 3:-3].any():  # padding may lie inside the image, but not this far
        return math.inf
    distances = torch.maximum(low - ours, ours - high).clamp_min(0)[:, inside & ~unknown]
    return distances.max().item() if distances.numel() else math.nan


@torch.no_grad()
def examine(name, size):
    torch.manual_seed(0)
    build, call, _ = ARCHITECTURES[name]
    model, image = build(size).eval(), torch.rand(1, 3, *size)
    expected = tensors(call(model, image))
    net = daconv.convert(model)
    given, output = depths_given(net, image, call)
    torch.testing.assert_close(tensors(output), expected, equal_nan=True)
    try:
        paper, net = "equal", daconv.convert(model, alpha=8.3)
    except TypeError as error:
        assert "own forward" in str(error)
        paper = "refused"
    else:
        with daconv.use_depth(torch.ones(size)):
            for ours, right in zip(tensors(call(net, image)), expected, strict=True):
                assert (ours - right).abs().max() <= 1e-3 * right.abs().max(), "flat depth differs"
    bounds = centroids(model, given, size, call)
    pairs = {key: zip(calls, bounds[key], strict=True) for key, calls in given.items() if calls}
    found = [[excess(*pair, size) for pair in calls] for calls in pairs.values()]
    known = [max(x for x in calls if x == x) for calls in found if any(x == x for x in calls)]
    return Result(len(found), len(known), max(known), paper)


def main():
    warnings.simplefilter("ignore")
    print(
        "| architecture | size | layers | checked | off, px | paper's layer |\n" + "|---" * 6 + "|"
    )
    failures = 0
    for name in sys.argv[1:] or ARCHITECTURES:
        for size in ARCHITECTURES[name].sizes:
            try:
                layers, checked, off, paper = examine(name, size)
                cells = f"{layers} | {checked} | {off:.2f} | {paper}"
                failures += off > ROUNDING
            except Exception as error:
                cells = f"{type(error).__name__}: {' '.join(str(error).split())[:200]} | | |"
                failures += 1
            print(f"| {name} | {size[0]}x{size[1]} | {cells} |", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
