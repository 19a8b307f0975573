"""Depth-aware convolution as users write it without daconv."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

Pair = tuple[int, int]
Geometry = tuple[Pair, Pair, Pair, Pair]  # kernel size, stride, padding and dilation


def shifted(image: Tensor, geometry: Geometry, outside: float) -> list[Tensor]:
    """What each tap sees of an (N, C, H, W) image."""
    kernel, stride, padding, dilation = geometry
    image = F.pad(image, (padding[1], padding[1], padding[0], padding[0]), value=outside)

    def seen(axis: int, tap: int) -> slice:
        end = image.shape[2 + axis] - (kernel[axis] - 1 - tap) * dilation[axis]
        return slice(tap * dilation[axis], end, stride[axis])

    taps = itertools.product(range(kernel[0]), range(kernel[1]))
    return [image[:, :, seen(0, row), seen(1, column)] for row, column in taps]


def similarity(depth: Tensor, geometry: Geometry, alpha: float | Tensor) -> Tensor:
    """m, as (N, taps, H_out, W_out). The padding meets zeros in the input, so any depth does."""
    rows, columns = geometry[0]
    taps = torch.cat(shifted(depth, geometry, 0.0), 1)
    centre = (rows - 1) // 2 * columns + (columns - 1) // 2
    return torch.exp(-alpha * (taps - taps[:, centre : centre + 1]).abs())


def unfold(
    input: Tensor, m: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
) -> Tensor:
    kernel, stride, padding, dilation = geometry
    batch, channels = input.shape[:2]
    groups = channels // weight.shape[1]
    columns = F.unfold(input, kernel, dilation, padding, stride).unflatten(1, (channels, -1))
    columns = columns * m.to(input.dtype).flatten(2).unsqueeze(1)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    output = filters @ columns.view(batch, groups, filters.shape[2], -1)
    output = output.reshape(batch, -1, *m.shape[2:])
    return output if bias is None else output + bias.view(-1, 1, 1)


def sliced(
    input: Tensor, m: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
) -> Tensor:
    """The form that torch.compile does best with."""
    m = m.to(input.dtype)
    views = shifted(input, geometry, 0.0)
    taps = [(view * m[:, t : t + 1]).permute(0, 2, 3, 1) for t, view in enumerate(views)]
    groups = input.shape[1] // weight.shape[1]
    if groups == 1:
        filters = weight.permute(0, 2, 3, 1).flatten(1)
        return F.linear(torch.cat(taps, 3), filters, bias).permute(0, 3, 1, 2)
    if groups == input.shape[1] == len(weight):
        output = sum(tap * weight.flatten(1)[:, t] for t, tap in enumerate(taps))
    else:
        columns = torch.stack(taps, 3).unflatten(4, (groups, -1))
        filters = weight.flatten(2).unflatten(0, (groups, -1))
        output = torch.einsum("nyxtgc,goct->nyxgo", columns, filters).flatten(3)
    return (output if bias is None else output + bias).permute(0, 3, 1, 2)


def deform(
    input: Tensor,
    m: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    offsets: Tensor,
) -> Tensor:
    from torchvision.ops import deform_conv2d

    return deform_conv2d(input, offsets, weight, bias, *geometry[1:], mask=m)
