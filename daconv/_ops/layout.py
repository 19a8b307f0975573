"""The memory format that PyTorch's own layers would give their output."""

import torch
from torch import Tensor


def _suggests_channels_last(tensor: Tensor) -> bool:
    """As Tensor::suggest_memory_format, which has no fast form in Python."""
    sample, channel, row, column = tensor.stride()
    if channel > column or channel == 0:
        return False
    _, channels, height, width = tensor.shape
    return bool(
        column >= channel * channels
        and row >= column * width
        and sample >= row * height
        and row * height > channel  # an (N, 1, 1, 1) tensor counts as NCHW
    )


def wants_channels_last(input: Tensor, weight: Tensor | None) -> bool:
    if weight is None:
        return _suggests_channels_last(input)
    if input.dtype is torch.float64 and input.is_cuda:
        return False
    return _suggests_channels_last(input) or _suggests_channels_last(weight)


def in_layout(tensor: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return tensor.contiguous()
    return tensor.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # vmap has no channels_last
