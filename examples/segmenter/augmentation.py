"""Random flips, zooms, shifts and colours for each frame. `rgb` comes back as float."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from segmenter.frames import Frames

GREY = 128


def augment_for_deeplab(frames: Frames) -> Frames:
    noise = signed_noise(7, frames)
    span = 1 / (1.1 + 0.3 * noise[0])
    brightness, contrast, saturation = 1 + 0.25 * noise[4:, :, None, None, None]
    rgb = frames.rgb * brightness
    rgb = torch.lerp(rgb.mean((1, 2, 3), keepdim=True), rgb, contrast)
    rgb = torch.lerp(rgb.mean(1, keepdim=True), rgb, saturation).clamp(0, 255)
    return view(frames._replace(rgb=rgb), span, (1 - span) * noise[1:3], noise[3], "zeros")


def augment_for_backbone(frames: Frames) -> Frames:
    noise = signed_noise(8, frames)
    span = 0.875 + 0.225 * noise[0]
    frames = view(
        frames._replace(rgb=frames.rgb.float()), span, 0.2 * noise[1:3], noise[3], "border"
    )
    contrast, tint = 1 + 0.3 * noise[4, :, None, None, None], 12 * noise[5:].T[..., None, None]
    return frames._replace(rgb=(frames.rgb - GREY) * contrast + GREY + tint)


def signed_noise(draws: int, frames: Frames) -> Tensor:
    """Between -1 and 1, of shape (draws, N)."""
    return torch.rand(draws, len(frames.rgb), device=frames.rgb.device) * 2 - 1


def view(frames: Frames, span: Tensor, shift: Tensor, flip: Tensor, depth_padding: str) -> Frames:
    """The part of each frame that is `span` of its size, mirrored where `flip` is negative.

    Outside the frame, colour is grey and the label is 0. Depth is a hole there with "zeros".
    """
    zero = torch.zeros_like(span)
    affine = torch.stack([span.copysign(flip), zero, shift[0], zero, span, shift[1]], dim=1)
    grid = F.affine_grid(affine.view(-1, 2, 3), list(frames.rgb.shape), align_corners=False)

    def resample(image: Tensor, mode: str, padding: str = "zeros") -> Tensor:
        return F.grid_sample(image, grid, mode, padding, align_corners=False)

    depth = resample(frames.depth, "nearest", depth_padding)
    return Frames(
        resample(frames.rgb - GREY, "bilinear") + GREY,
        depth.masked_fill(depth == 0, math.nan),
        resample(frames.label.float(), "nearest"),
    )
