"""daconv._C.forward and daconv._C.backward: the convolution and its gradients, without autograd."""

import torch
from torch import Tensor

from daconv import _arguments, _autograd, _composite
from daconv._precision import table_dtype
from daconv._window import NO_DIVISOR, conv_window, output_size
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
    batch = _arguments.batched_input(input)
    depths = _arguments.batched_depth(depth, input)
    _arguments.check_filter(batch, weight, bias, 1)
    window = conv_window(weight.shape[2:], stride, padding, dilation)
    output_shape = (*input.shape[:-3], weight.size(0), *output_size(window, input.shape))
    _arguments.check_is_tensor("grad_output", grad_output)
    _arguments.check_shape("grad_output", grad_output, output_shape)
    _arguments.check_device("grad_output", grad_output, input)
    alpha_tensor, alpha = _arguments.split_alpha(alpha)
    batch, filters, _ = _composite.filter_operands(batch, weight, bias)
    if grad_output.dtype is not batch.dtype:
        raise TypeError(f"daconv: grad_output must be {batch.dtype}, not {grad_output.dtype}")

    dtype = table_dtype(batch.dtype)
    depths, alpha_tensor, _ = _composite.table_operands(depths, alpha_tensor, None, dtype)
    table_arguments = (depths, alpha_tensor, alpha, None, window)
    taps = _autograd.similarity(*table_arguments, NO_DIVISOR)
    grad_input, grad_taps, grad_weight, grad_bias = _autograd.conv_backward(
        grad_output if input.dim() == 4 else grad_output.unsqueeze(0),
        batch,
        taps.to(dtype),
        filters,
        window,
        *_composite.conv_options(batch, filters, 1),
        *(True,) * 4,
    )
    grad_depth, _ = _autograd.similarity_backward(
        grad_taps.to(taps.dtype), taps, *table_arguments, True, False
    )
    return [
        grad_input.view(input.shape).to(input.dtype),
        grad_depth.view(depth.shape).to(depth.dtype),
        grad_bias.to((weight if bias is None else bias).dtype),
        grad_weight.to(weight.dtype),
    ]
