"""VGG-16 DeepLab, the network of the paper."""

import argparse
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import daconv

DEPTH_AWARE_LAYERS = ["conv?_1", "fc6"]
OUTPUT_STRIDE = 8


class GlobalContextClassifier(nn.Module):
    """Scores each place from its own features and from the mean over the image."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(channels, classes, 1)
        self.scene = nn.Conv2d(channels, classes, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.local(features) + self.scene(features.mean((2, 3), keepdim=True))
        return scores


def build_deeplab(args: argparse.Namespace) -> nn.Module:
    """An ordinary network. Only the last lines know about depth."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = 4 if args.model == "fourth-channel" else 3

    def add_conv(name: str, width: int, size: int = 3, dilation: int = 1) -> None:
        nonlocal channels
        layers[name] = nn.Conv2d(
            channels, width, size, 1, size // 2 * dilation, dilation, bias=False
        )
        layers[f"{name}_norm"] = nn.BatchNorm2d(width)
        layers[f"{name}_relu"] = nn.ReLU(inplace=True)
        channels = width

    for stage, (convs, factor) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], start=1):
        for index in range(1, convs + 1):
            add_conv(f"conv{stage}_{index}", args.width * factor, dilation=2 if stage == 5 else 1)
        if stage < 5 or args.pooling:
            layers[f"pool{stage}"] = nn.MaxPool2d(3, 2 if stage <= 3 else 1, 1)
    if args.pooling:
        layers["pool5a"] = nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    add_conv("fc6", args.width * 16, dilation=args.fc6_dilation)
    add_conv("fc7", args.width * 16, size=1)
    layers["fc8"] = GlobalContextClassifier(channels, args.classes)
    network = nn.Sequential(layers)

    if args.model == "depth-bias":
        return daconv.convert(network)
    if args.model != "depth-aware":
        return network
    return daconv.convert(network, DEPTH_AWARE_LAYERS + ["pool5a"] * args.pooling, alpha=args.alpha)


def upsample(scores: Tensor, size: tuple[int, int], stride: int) -> Tensor:
    """To `size`, at every `stride`-th pixel of the image."""
    # Score i belongs to pixel 8 * i. One more row and column carry that grid past the far edges.
    grid = [cells * OUTPUT_STRIDE // stride + 1 for cells in scores.shape[2:]]
    scores = F.pad(scores, (0, 1, 0, 1), "replicate").contiguous(memory_format=torch.channels_last)
    scores = F.interpolate(scores, grid, mode="bilinear", align_corners=True)
    return scores[..., : size[0], : size[1]]
