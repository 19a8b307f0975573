"""The padding modes other than zeros."""

import torch
import torch.nn.functional as F
from torch import Tensor

from daconv._ops.window import Window


def pad(image: Tensor, window: Window, mode: str) -> Tensor:
    """Pads (N, C, H, W) by the window's padding."""
    top, left, bottom, right = window[6:10]
    # Off the CPU, F.pad's gradient adds with atomics for these modes, so its bits vary.
    if mode != "circular" and image.requires_grad and not image.is_cpu:
        image = pad_by_joining(image, 3, left, right, mode)
        return pad_by_joining(image, 2, top, bottom, mode).contiguous()
    return F.pad(image, (left, right, top, bottom), mode)


def pad_by_joining(image: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    size = image.size(dim)
    if mode == "reflect":
        if max(before, after) >= size:
            raise ValueError(
                f"daconv: reflect padding of {max(before, after)} must be less than the image's "
                f"size, {size}"
            )
        head = image.narrow(dim, 1, before).flip(dim)
        tail = image.narrow(dim, size - 1 - after, after).flip(dim)
    else:
        head, tail = (
            image.narrow(dim, edge, 1).expand([count if d == dim else -1 for d in range(4)])
            for edge, count in ((0, before), (size - 1, after))
        )
    return torch.cat([head, image, tail], dim)
