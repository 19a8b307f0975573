"""Windows in plain PyTorch, for the operators' plain forms.

Those serve ONNX export, torch.func, forward-mode gradients, some higher derivatives and devices
without kernels. Nothing here branches on an image's size, so exported graphs stay dynamic.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._ops.torch_private import promise
from daconv._ops.window import Axis, Window, axes, output_size


def _pad(image: Tensor, window: Window, value: float, beyond: float) -> Tensor:
    output_size(window, image.shape)  # refuses an image that is too small
    rows, columns = axes(window)
    image = F.pad(image, (columns.before, columns.after, rows.before, rows.after), value=value)
    if rows.overhang or columns.overhang:
        image = F.pad(image, (0, columns.overhang, 0, rows.overhang), value=beyond)
    if not is_tracing():
        # torch 2.11 does not infer the lesser bounds from the greatest.
        for size, axis in zip(image.shape[-2:], (rows, columns), strict=True):
            for bound in range(axis.span + 1):
                promise(size >= bound)
    return image


def _crop(padded: Tensor, window: Window) -> Tensor:
    rows, columns = axes(window)
    right, bottom = columns.after + columns.overhang, rows.after + rows.overhang
    return F.pad(padded, (-columns.before, -right, -rows.before, -bottom))


def _walk(axis: Axis, offset: int) -> slice:
    """The padded coordinates that one place in the window visits."""
    return slice(offset, offset + 1 - axis.span or None, axis.stride)


def _centre(axis: Axis) -> slice:
    return _walk(axis, (axis.span - 1) // 2)


def unfold(image: Tensor, window: Window, padding: float = 0.0, beyond: float = 0.0) -> Tensor:
    """(..., H, W) to (..., taps, H_out, W_out), given the values in and beyond the padding."""
    padded = _pad(image, window, padding, beyond)
    rows, columns = ([_walk(a, at) for at in range(0, a.span, a.dilation)] for a in axes(window))
    strips = torch.stack([padded[..., walk, :] for walk in rows], -3)
    return torch.stack([strips[..., walk] for walk in columns], -3).flatten(-4, -3)


def fold(taps: Tensor, window: Window, size: Sequence[int]) -> Tensor:
    """Adds (N, C, taps, H_out, W_out) back to the pixels of an image of `size`."""
    rows, columns = axes(window)
    batch, channels, count, height, width = taps.shape
    padded = F.fold(
        taps.reshape(batch, channels * count, height * width),  # is_grads_batched has no flatten
        (rows.padded(size[-2]), columns.padded(size[-1])),
        (rows.kernel, columns.kernel),
        dilation=(rows.dilation, columns.dilation),
        stride=(rows.stride, columns.stride),
    )
    return _crop(padded, window)


def known_or_nan(depth: Tensor, missing: float | None) -> Tensor:
    known = depth.isfinite() if missing is None else depth.isfinite() & (depth != missing)
    return torch.where(known, depth, math.nan)


def taps_and_centres(depth: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """(N, H, W) to (N, taps, H_out, W_out) and (N, 1, H_out, W_out), NaN outside the image."""
    rows, columns = axes(window)
    centres = _pad(depth, window, math.nan, math.nan)[:, None, _centre(rows), _centre(columns)]
    return unfold(depth, window, math.nan, math.nan), centres


def fold_differences(grads: Tensor, window: Window, size: torch.Size) -> Tensor:
    """From the gradient of taps minus centres to that of the (N, H, W) image."""
    rows, columns = axes(window)
    centres = grads.new_zeros(size[0], rows.padded(size[1]), columns.padded(size[2]))
    centres[:, _centre(rows), _centre(columns)] = grads.sum(1)  # windows have distinct centres
    return fold(grads[:, None], window, size)[:, 0] - _crop(centres, window)
