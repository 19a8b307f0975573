"""The shapes of the results of torch.ops.daconv, and its operation counts."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from daconv._extension import load_extension
from daconv._window import Window, output_size, table_shape

load_extension()
library = torch.library.Library("daconv", "FRAGMENT")


def _empty(like: Tensor, shape: Any, wanted: bool = True, channels_last: bool = False) -> Tensor:
    if not wanted:
        return like.new_empty(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _check_one_device(*tensors: Tensor | None) -> None:
    """One meta tensor among real ones must not pass for a call on meta tensors."""
    devices = {str(tensor.device) for tensor in tensors if tensor is not None}
    if len(devices) > 1:
        raise ValueError(f"daconv: all tensors must be on the same device, not {sorted(devices)}")


def _fake_similarity(
    depth: Tensor,
    alpha_tensor: Tensor | None,
    alpha: float,
    missing: float | None,
    window: Window,
    divisor: int,
) -> Tensor:
    _check_one_device(depth, alpha_tensor)
    return _empty(depth, table_shape(window, depth.shape))


def _fake_similarity_backward(
    grad_taps: Tensor,
    taps: Tensor | None,
    depth: Tensor,
    alpha_tensor: Tensor | None,
    *options: Any,
) -> tuple[Tensor, Tensor]:
    _check_one_device(grad_taps, taps, depth, alpha_tensor)
    want_depth, want_alpha = options[-2:]
    return _empty(depth, depth.shape, want_depth), _empty(depth, (), want_alpha)


def _fake_conv_forward(
    input: Tensor,
    taps: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    window: Window,
    groups: int,
    channels_last: bool,
    allow_tf32: bool,
) -> Tensor:
    _check_one_device(input, taps, weight, bias)
    channels = input.size(1) if weight is None else weight.size(0)
    shape = (input.size(0), channels, *output_size(window, input.shape))
    return _empty(input, shape, channels_last=channels_last)


def _fake_conv_backward(
    grad_output: Tensor, input: Tensor, taps: Tensor, weight: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _check_one_device(grad_output, input, taps, weight)
    _, _, channels_last, _, want_input, want_taps, want_weight, want_bias = options
    return (
        _empty(input, input.shape, want_input, channels_last),
        _empty(taps, taps.shape, want_taps),
        torch.empty_like(weight) if weight is not None and want_weight else input.new_empty(0),
        _empty(input, grad_output.shape[1:2], want_bias),
    )


def _fake_depth_conv_forward(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> Tensor:
    *table_arguments, groups, channels_last, allow_tf32 = rest
    options = (table_arguments[-2], groups, channels_last, allow_tf32)
    return _fake_conv_forward(input, _fake_similarity(*table_arguments), weight, bias, *options)


def _fake_depth_conv_backward(
    grad_output: Tensor, input: Tensor, weight: Tensor | None, *rest: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    depth, alpha_tensor, alpha, missing, window, divisor, *options = rest
    taps = _fake_similarity(depth, alpha_tensor, alpha, missing, window, divisor)
    return _fake_conv_backward(grad_output, input, taps, weight, window, *options)


for _fake in (
    _fake_similarity,
    _fake_similarity_backward,
    _fake_conv_forward,
    _fake_conv_backward,
    _fake_depth_conv_forward,
    _fake_depth_conv_backward,
):
    torch.library.register_fake(_fake.__name__.replace("_fake_", "daconv::"), _fake, lib=library)


def _product_flops(output: torch.Size, weight: torch.Size | None) -> int:
    """As PyTorch counts them: a convolution's multiplications and additions, none for pooling."""
    return 0 if weight is None else 2 * math.prod(output) * math.prod(weight[1:])


def _register_flops(forward: Any, backward: Any, weight_place: int) -> None:
    """`weight_place` is among the forward arguments. Backward has grad_output before those."""

    def forward_flops(*args: Any, out_shape: torch.Size) -> int:
        return _product_flops(out_shape, args[weight_place])

    def backward_flops(*args: Any, out_shape: object) -> int:
        want_input, want_taps, want_weight, _ = args[-4:]
        products = sum((want_input, want_taps, want_weight))
        return _product_flops(args[0], args[weight_place + 1]) * products

    register_flop_formula(forward)(forward_flops)
    register_flop_formula(backward)(backward_flops)


_register_flops(torch.ops.daconv.conv_forward, torch.ops.daconv.conv_backward, 2)
_register_flops(torch.ops.daconv.depth_conv_forward, torch.ops.daconv.depth_conv_backward, 1)
