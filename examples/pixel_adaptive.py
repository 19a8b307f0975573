"""Pixel-adaptive convolution (Su et al., CVPR 2019), built on daconv.weighted_conv2d."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import daconv


class PixelAdaptiveConv2d(nn.Module):
    """Weighs each tap by exp(-0.5 * |f(centre) - f(tap)|^2), where f is a learned guide."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, not {kernel_size}")
        self.filter = nn.Conv2d(in_channels, out_channels, kernel_size)
        self.size, self.padding = kernel_size, kernel_size // 2

    def forward(self, input: Tensor, guide: Tensor) -> Tensor:
        """`guide` is (N, features, H, W), at the input's resolution."""
        guide = guide.to(torch.promote_types(guide.dtype, torch.float32))
        batch, features, height, width = guide.shape
        taps = F.unfold(guide, self.size, padding=self.padding)
        taps = taps.view(batch, features, self.size**2, height, width)
        tap_weights = torch.exp(-0.5 * (taps - guide[:, :, None]).square().sum(1))
        return daconv.weighted_conv2d(
            input, tap_weights, self.filter.weight, self.filter.bias, padding=self.padding
        )
