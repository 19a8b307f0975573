"""The operators as functions. Arguments before the `*` mean what they mean in PyTorch."""

import torch
from torch import Tensor

from daconv._ops import convolution, similarity
from daconv._ops.arguments import (
    batched_depth,
    batched_input,
    check_bias_weight,
    check_device,
    check_filter,
    check_float,
    check_is_tensor,
    check_shape,
    checked_missing,
    depth_rank,
    depth_under,
    split_alpha,
)
from daconv._ops.depth_aware import depth_aware
from daconv._ops.depth_bias import depth_bias
from daconv._ops.dispatch import has_kernels
from daconv._ops.padding import pad
from daconv._ops.precision import filter_operands, uses_tf32
from daconv._ops.window import (
    IMAGE_AND_PADDING,
    IMAGE_ONLY,
    NO_DIVISOR,
    IntOrPair,
    conv_window,
    pool_window,
    table_shape,
    without_padding,
)

DEFAULT_ALPHA = 8.3


def depth_aware_conv2d(
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    *,
    alpha: float | Tensor = DEFAULT_ALPHA,
    missing: float | None = None,
) -> Tensor:
    """F.conv2d with each tap weighed by exp(-alpha * |depth at the centre - depth at the tap|).

    `depth` is (N, 1, H, W) or (N, H, W), at the input's size. `alpha` is per unit of depth, and
    the default suits indoor scenes in metres. NaN, infinities and the value `missing` mark unknown
    depth, which gives weight 1.
    """
    return _conv2d(
        input, depth, weight, bias, stride, padding, dilation, groups, "zeros", alpha, missing
    )


def _conv2d(
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: IntOrPair,
    padding: IntOrPair | str,
    dilation: IntOrPair,
    groups: int,
    padding_mode: str,
    alpha: float | Tensor,
    missing: float | None,
) -> Tensor:
    batch = batched_input(input)
    unbatched = batch is not input
    depth = batched_depth(depth, input)
    window = conv_window(check_filter(batch, weight, bias, groups), stride, padding, dilation)
    alpha_tensor, alpha = split_alpha(alpha)
    missing = checked_missing(missing)
    if padding_mode != "zeros":
        batch = pad(batch, window, padding_mode)
        depth = pad(depth.unsqueeze(1), window, padding_mode).squeeze(1).to(depth.dtype)
        window = without_padding(window)
    output = depth_aware(
        batch, depth, weight, bias, alpha_tensor, alpha, missing, window, groups, NO_DIVISOR
    )
    return output.squeeze(0) if unbatched else output


def depth_aware_avg_pool2d(
    input: Tensor,
    depth: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    alpha: float | Tensor = DEFAULT_ALPHA,
    missing: float | None = None,
) -> Tensor:
    """F.avg_pool2d as a weighted mean, with the tap weights of `depth_aware_conv2d`."""
    batch = batched_input(input)
    depth = batched_depth(depth, input)
    window = pool_window(kernel_size, stride, padding, ceil_mode)
    divisor = IMAGE_AND_PADDING if count_include_pad else IMAGE_ONLY
    alpha_tensor, alpha = split_alpha(alpha)
    missing = checked_missing(missing)
    output = depth_aware(batch, depth, None, None, alpha_tensor, alpha, missing, window, 0, divisor)
    return output if batch is input else output.squeeze(0)


def depth_similarity(
    depth: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    *,
    alpha: float | Tensor = DEFAULT_ALPHA,
    missing: float | None = None,
) -> Tensor:
    """The tap weights of `depth_aware_conv2d` as (N, kh * kw, H_out, W_out), taps row by row.

    The result is float32, or float64 for float64 depth. (H, W) depth gives it without N.
    """
    rank = depth_rank(depth)
    batch = depth.squeeze(1) if rank == 4 else depth if rank == 3 else depth.unsqueeze(0)
    window = conv_window(kernel_size, stride, padding, dilation)
    taps = similarity.depth_similarity(batch, *split_alpha(alpha), checked_missing(missing), window)
    return taps.squeeze(0) if rank == 2 else taps


def weighted_conv2d(
    input: Tensor,
    tap_weights: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """F.conv2d with each tap of each output pixel multiplied by its entry in `tap_weights`.

    `tap_weights` is (N, kh * kw, H_out, W_out), taps row by row, of any sign and floating dtype.
    """
    batch = batched_input(input)
    window = conv_window(check_filter(batch, weight, bias, groups), stride, padding, dilation)
    check_is_tensor("tap_weights", tap_weights)
    check_float("tap_weights", tap_weights)
    check_device("tap_weights", tap_weights, input)
    shape = table_shape(window, batch.shape)
    unbatched_taps = batch is not input and tap_weights.dim() != 4
    check_shape("tap_weights", tap_weights, shape[1:] if unbatched_taps else shape)
    taps = tap_weights.unsqueeze(0) if unbatched_taps else tap_weights
    output = convolution.weighted_conv2d(batch, taps, weight, bias, window, groups)
    return output if batch is input else output.squeeze(0)


def depth_bias2d(
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    *,
    missing: float | None = None,
) -> Tensor:
    """Adds to a convolution's output a learned term for the shape of the surface under each window.

    `depth` has the size of that convolution's input, and any unit or dtype: only ratios count.
    Zero, negative values, NaN, infinities and the value `missing` are unknown, and add nothing.
    `weight` is (C, 4, kh, kw).
    """
    return _bias2d(input, depth, weight, None, stride, padding, dilation, missing)


def _bias2d(
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    stride: IntOrPair,
    padding: IntOrPair | str,
    dilation: IntOrPair,
    missing: float | None,
) -> Tensor:
    batch = batched_input(input)
    window = conv_window(check_bias_weight(weight, batch), stride, padding, dilation)
    depth = depth_under(depth, input, window)
    output = depth_bias(batch, depth, weight, gain, checked_missing(missing), window)
    return output if batch is input else output.squeeze(0)


def kernel_family(
    input: Tensor,
    weight: Tensor,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> str:
    """Names the kernels that would run this convolution, under the present autocast and TF32
    settings. It is "plain" on a device without kernels."""
    batch = batched_input(input)
    window = conv_window(check_filter(batch, weight, None, groups), stride, padding, dilation)
    batch, weight, _ = filter_operands(batch.detach(), weight.detach(), None)
    if not has_kernels(batch):
        return "plain"
    return str(torch.ops.daconv.family(batch, weight, window, groups, uses_tf32(batch)))
