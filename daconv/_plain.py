"""The four operators in plain PyTorch, with the arguments of torch.ops.daconv.

They serve ONNX export, torch.func, forward-mode gradients, higher derivatives of the table and
devices without kernels. Nothing here branches on an image's size, so exported graphs stay dynamic.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from daconv._window import IMAGE_AND_PADDING, NO_DIVISOR, Axis, Window, axes, output_size


def _pad(image: Tensor, window: Window, value: float, beyond: float) -> Tensor:
    output_size(window, image.shape)  # refuses an image that is too small
    rows, columns = axes(window)
    image = F.pad(image, (columns.before, columns.after, rows.before, rows.after), value=value)
    if rows.overhang or columns.overhang:
        image = F.pad(image, (0, columns.overhang, 0, rows.overhang), value=beyond)
    if not torch._C._is_tracing():
        # torch.export needs to be told this before it can size the slices.
        torch._check(image.size(-2) >= rows.span)
        torch._check(image.size(-1) >= columns.span)
    return image


def _walk(axis: Axis, offset: int) -> slice:
    """The padded coordinates that one place in the window visits."""
    return slice(offset, offset + 1 - axis.span or None, axis.stride)


def _centre(axis: Axis) -> slice:
    return _walk(axis, (axis.span - 1) // 2)


def _unfold(padded: Tensor, window: Window) -> Tensor:
    """(..., H, W) to (..., taps, H_out, W_out)."""
    rows, columns = ([_walk(a, at) for at in range(0, a.span, a.dilation)] for a in axes(window))
    strips = torch.stack([padded[..., walk, :] for walk in rows], -3)
    return torch.stack([strips[..., walk] for walk in columns], -3).flatten(-4, -3)


def _fold(taps: Tensor, window: Window, size: torch.Size) -> Tensor:
    """Adds (N, C, taps, H_out, W_out) back to the pixels of an image of `size`."""
    rows, columns = axes(window)
    padded_size = rows.padded(size[-2]), columns.padded(size[-1])
    padded = F.fold(
        taps.flatten(3).flatten(1, 2),
        padded_size,
        (rows.kernel, columns.kernel),
        dilation=(rows.dilation, columns.dilation),
        stride=(rows.stride, columns.stride),
    )
    return _crop(padded, window)


def _crop(padded: Tensor, window: Window) -> Tensor:
    rows, columns = axes(window)
    right, bottom = columns.after + columns.overhang, rows.after + rows.overhang
    return F.pad(padded, (-columns.before, -right, -rows.before, -bottom))


def known_or_nan(depth: Tensor, missing: float | None) -> Tensor:
    known = depth.isfinite() if missing is None else depth.isfinite() & (depth != missing)
    return torch.where(known, depth, math.nan)


def _differences(depth: Tensor, missing: float | None, window: Window) -> Tensor:
    """centre - tap, which is 0 where either is unknown, and never infinite."""
    rows, columns = axes(window)
    padded = _pad(known_or_nan(depth, missing), window, math.nan, math.nan)
    differences = padded[:, None, _centre(rows), _centre(columns)] - _unfold(padded, window)
    largest = torch.finfo(depth.dtype).max
    return torch.where(differences.isnan(), 0.0, differences).clamp(-largest, largest)


def _alpha(alpha_tensor: Tensor | None, alpha: float, depth: Tensor) -> Tensor | float:
    return min(alpha, torch.finfo(depth.dtype).max) if alpha_tensor is None else alpha_tensor


def similarity(
    depth: Tensor,
    alpha_tensor: Tensor | None,
    alpha: float,
    missing: float | None,
    window: Window,
    divisor: int,
) -> Tensor:
    distances = _differences(depth, missing, window).abs()
    taps = torch.exp(distances * -_alpha(alpha_tensor, alpha, depth))
    if divisor == NO_DIVISOR:
        return taps
    counted = _pad(torch.ones_like(depth), window, float(divisor == IMAGE_AND_PADDING), 0.0)
    taps = taps * _unfold(counted, window)
    return taps / taps.sum(1, keepdim=True)


def similarity_backward(
    grad_taps: Tensor,
    taps: Tensor | None,
    depth: Tensor,
    alpha_tensor: Tensor | None,
    alpha: float,
    missing: float | None,
    window: Window,
    want_depth: bool,
    want_alpha: bool,
) -> tuple[Tensor, Tensor]:
    if taps is None:
        taps = similarity(depth, alpha_tensor, alpha, missing, window, NO_DIVISOR)
    differences = _differences(depth, missing, window)
    grad_exponents = grad_taps * taps
    grad_depth, grad_alpha = depth.new_empty(0), depth.new_empty(0)
    if want_depth:
        pulls = grad_exponents * differences.sign() * _alpha(alpha_tensor, alpha, depth)
        grad_depth = _fold(pulls[:, None], window, depth.shape)[:, 0]
        rows, columns = axes(window)
        # Each centre takes the opposite of its taps' pulls. Windows have distinct centres.
        centres = pulls.new_zeros(
            depth.size(0), rows.padded(depth.size(1)), columns.padded(depth.size(2))
        )
        centres[:, _centre(rows), _centre(columns)] = pulls.sum(1)
        grad_depth = grad_depth - _crop(centres, window)
    if want_alpha:
        grad_alpha = -(grad_exponents * differences.abs()).sum()
    return grad_depth, grad_alpha


def _columns(input: Tensor, window: Window) -> Tensor:
    return _unfold(_pad(input, window, 0.0, 0.0), window)


def _as_pointwise(weight: Tensor) -> Tensor:
    return weight.flatten(1)[:, :, None, None]


def _in_layout(tensor: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return tensor.contiguous()
    return tensor.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # vmap has no channels_last


def conv_forward(
    input: Tensor,
    taps: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    window: Window,
    groups: int,
    channels_last: bool,
    allow_tf32: bool,
) -> Tensor:
    columns = _columns(input, window) * taps[:, None]
    if weight is None:
        output = columns.sum(2) if bias is None else columns.sum(2) + bias[:, None, None]
    else:
        columns = columns.to(input.dtype).flatten(1, 2)
        output = F.conv2d(columns, _as_pointwise(weight), bias, groups=groups)
    return _in_layout(output.to(input.dtype), channels_last)


def conv_backward(
    grad_output: Tensor,
    input: Tensor,
    taps: Tensor,
    weight: Tensor | None,
    window: Window,
    groups: int,
    channels_last: bool,
    allow_tf32: bool,
    want_input: bool,
    want_taps: bool,
    want_weight: bool,
    want_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_input, grad_taps, grad_weight, grad_bias = (
        like.new_empty(0) for like in (input, taps, input, input)
    )
    grad_columns = grad_output[:, :, None]
    if weight is not None and (want_input or want_taps):
        grad_columns = F.conv_transpose2d(grad_output, _as_pointwise(weight), groups=groups)
        grad_columns = grad_columns.unflatten(1, (input.size(1), taps.size(1)))
    if want_input:
        grad_input = _fold(grad_columns * taps[:, None], window, input.shape)
        grad_input = _in_layout(grad_input.to(input.dtype), channels_last)
    if want_taps:
        grad_taps = (grad_columns.to(taps.dtype) * _columns(input, window)).sum(1).contiguous()
    if weight is not None and want_weight:
        columns = (_columns(input, window) * taps[:, None]).to(input.dtype).flatten(1, 2)
        grad_weight = conv2d_weight(
            columns, _as_pointwise(weight).shape, grad_output, groups=groups
        ).reshape(weight.shape)
    if want_bias:
        grad_bias = grad_output.sum((0, 2, 3), dtype=taps.dtype).to(input.dtype)
    return grad_input, grad_taps, grad_weight, grad_bias
