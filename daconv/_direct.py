"""daconv._C.forward and daconv._C.backward: the convolution and its gradients, without autograd."""

import torch
from torch import Tensor

from daconv._ops import arguments
from daconv._ops.convolution import Conv, conv_backward
from daconv._ops.layout import wants_channels_last
from daconv._ops.precision import filter_operands, table_dtype, uses_tf32
from daconv._ops.similarity import Decay, similarity, similarity_backward, table_operands
from daconv._ops.window import NO_DIVISOR, conv_window, output_size
from daconv.functional import depth_aware_conv2d


@torch.no_grad()
def forward(
    input: Tensor,
    depth: Tensor,
    bias: Tensor | None,
    weight: Tensor,
    stride: int,
    dilation: int,
    padding: int,
    alpha: float | Tensor,
) -> list[Tensor]:
    return [depth_aware_conv2d(input, depth, weight, bias, stride, padding, dilation, alpha=alpha)]


@torch.no_grad()
def backward(
    grad_output: Tensor,
    input: Tensor,
    depth: Tensor,
    bias: Tensor | None,
    weight: Tensor,
    stride: int,
    dilation: int,
    padding: int,
    alpha: float | Tensor,
) -> list[Tensor]:
    batch = arguments.batched_input(input)
    depths = arguments.batched_depth(depth, input)
    window = conv_window(arguments.check_filter(batch, weight, bias, 1), stride, padding, dilation)
    output_shape = (*input.shape[:-3], weight.size(0), *output_size(window, input.shape))
    arguments.check_is_tensor("grad_output", grad_output)
    arguments.check_shape("grad_output", grad_output, output_shape)
    arguments.check_device("grad_output", grad_output, input)
    alpha_tensor, alpha = arguments.split_alpha(alpha)
    batch, filters, _ = filter_operands(batch, weight, bias)
    if grad_output.dtype is not batch.dtype:
        raise TypeError(f"daconv: grad_output must be {batch.dtype}, not {grad_output.dtype}")

    dtype = table_dtype(batch.dtype)
    depths, alpha_tensor, _ = table_operands(depths, alpha_tensor, None, dtype)
    sources, decay = (depths, alpha_tensor), Decay(alpha, None, window)
    taps = similarity(sources, decay, NO_DIVISOR)
    conv = Conv(window, 1, wants_channels_last(batch, filters), uses_tf32(batch))
    tensors = grad_output if input.dim() == 4 else grad_output[None], batch, taps.to(dtype), filters
    grad_input, grad_taps, grad_weight, grad_bias = conv_backward(tensors, conv, *[True] * 4)
    tables = grad_taps.to(taps.dtype), taps
    grad_depth, _ = similarity_backward((*tables, *sources), decay, True, False)
    return [
        grad_input.view(input.shape).to(input.dtype),
        grad_depth.view(depth.shape).to(depth.dtype),
        grad_bias.to((weight if bias is None else bias).dtype),
        grad_weight.to(weight.dtype),
    ]
