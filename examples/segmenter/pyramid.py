"""A timm backbone under a small pyramid decoder."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import daconv
from segmenter.backbones import Size, create_backbone
from segmenter.other_ways import TwoEncoders, add_fourth_channel

WIDTH = 128


class PyramidNetwork(nn.Module):
    def __init__(self, args: argparse.Namespace, frame_size: Size) -> None:
        super().__init__()
        backbone, self.size = create_backbone(args, frame_size)
        self.has_channels_last = getattr(backbone, "output_fmt", None) == "NHWC"
        config = backbone.pretrained_cfg
        self.mean = nn.Buffer(torch.tensor([*config["mean"], 0]).view(4, 1, 1))
        self.deviation = nn.Buffer(torch.tensor([*config["std"], 1]).view(4, 1, 1))
        self.decoder = PyramidDecoder(backbone.feature_info.channels(), args.classes)

        if args.model == "depth-bias":
            backbone = daconv.convert(backbone)
        elif args.model == "depth-aware":
            backbone = daconv.convert(backbone, alpha=args.alpha)
        elif args.model == "fourth-channel":
            add_fourth_channel(backbone)
        elif args.model == "second-encoder":
            backbone = TwoEncoders(backbone)
        self.backbone = backbone

    def forward(self, image: Tensor, *depth: Tensor) -> Tensor:
        """Takes colour from 0 to 1, with any fourth channel already normalised."""
        channels = image.size(1)
        image = (image - self.mean[:channels]) / self.deviation[:channels]
        if self.size and image.shape[2:] != self.size:
            image = F.interpolate(image, self.size, mode="bilinear")
            depth = tuple(F.interpolate(each, self.size, mode="nearest-exact") for each in depth)
        maps = self.backbone(image, *depth)
        if self.has_channels_last:
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        scores: Tensor = self.decoder(maps)
        return scores


class PyramidDecoder(nn.Module):
    """Sums the image's mean features and every map, from the coarsest to the finest."""

    def __init__(self, channels: list[int], classes: int) -> None:
        super().__init__()
        self.scene = nn.Conv2d(channels[-1], WIDTH, 1)
        self.laterals = nn.ModuleList(nn.Conv2d(count, WIDTH, 1) for count in channels)
        self.head = nn.Sequential(
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(inplace=True),
            nn.Conv2d(WIDTH, classes, 1),
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        *finer, total = (lateral(each) for lateral, each in zip(self.laterals, maps, strict=True))
        total = total + self.scene(maps[-1].mean((2, 3), keepdim=True))
        for features in reversed(finer):
            if total.shape != features.shape:
                total = F.interpolate(total, features.shape[2:], mode="bilinear")
            total = total + features
        scores: Tensor = self.head(total)
        return scores
