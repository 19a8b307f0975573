"""Convolution with a table of tap weights. Without a weight it sums each channel's taps.

<grad_output, conv(input, taps, weight)> is linear in each argument, so the forward and the backward
kernel between them give every derivative, to any order.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function
from torch.nn.grad import conv2d_weight

from daconv._ops.dispatch import Kernel, Tensors, composite, empty, only
from daconv._ops.layout import in_layout, wants_channels_last
from daconv._ops.precision import filter_operands, table_dtype, uses_tf32, with_present_tf32
from daconv._ops.torch_private import quick_apply
from daconv._ops.unfolding import fold, unfold
from daconv._ops.window import Window, output_size


class Conv(NamedTuple):
    window: Window
    groups: int
    channels_last: bool
    allow_tf32: bool


@composite("Tensor input, Tensor taps, Tensor weight, Tensor? bias, int[] window, int groups")
def weighted_conv2d(
    input: Tensor, taps: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Any:
    input, weight, bias = filter_operands(input, weight, bias)
    conv = Conv(window, groups, wants_channels_last(input, weight), uses_tf32(input))
    return conv_forward((input, taps.to(table_dtype(input.dtype)), weight, bias), conv)


def _gradients(grad_output: Tensor, factors: Any, conv: Conv, wanted: Sequence[bool]) -> Tensors:
    """The gradients of the factors (input, taps, weight) and of the bias."""
    return only(wanted, conv_backward((grad_output, *factors), with_present_tf32(conv), *wanted))


class WeightedConv(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *factors, bias, ctx.conv = args
        ctx.save_for_backward(*factors)
        return conv_forward.launch(*factors, bias, *ctx.conv)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensors:
        return *_gradients(grad_output, ctx.saved_tensors, ctx.conv, ctx.needs_input_grad[:4]), None


def _add(total: Tensor | None, term: Tensor | None) -> Tensor | None:
    return term if total is None else total if term is None else total + term


class WeightedConvGradients(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        ctx.save_for_backward(*args[:4])
        ctx.conv, ctx.computed = args[4], args[5:]
        ctx.set_materialize_grads(False)
        grads = conv_backward.launch(*args[:4], *ctx.conv, *ctx.computed)
        ctx.mark_non_differentiable(*(g for g, c in zip(grads, ctx.computed, strict=True) if not c))
        return grads

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Tensors:
        grad_output, *factors = ctx.saved_tensors
        want_output, *want_factors = ctx.needs_input_grad[:4]
        grads: list[Tensor | None] = [None] * 4
        # A factor's cotangent takes that factor's place in the product.
        for place, cotangent in enumerate(cotangents[:3]):
            if cotangent is None or not ctx.computed[place]:
                continue
            replaced = [*factors[:place], cotangent, *factors[place + 1 :]]
            if want_output:
                grads[0] = _add(grads[0], conv_forward((*replaced, None), ctx.conv))
            wanted = [want and other != place for other, want in enumerate(want_factors)]
            if any(wanted):
                terms = _gradients(grad_output, replaced, ctx.conv, [*wanted, False])
                grads[1:] = map(_add, grads[1:], terms)
        if want_output and ctx.computed[3] and cotangents[3] is not None:
            grads[0] = _add(grads[0], cotangents[3][:, None, None].expand_as(grad_output))
        return *grads, *(None,) * 5


def as_pointwise(weight: Tensor) -> Tensor:
    return weight.flatten(1)[:, :, None, None]


def _plain(
    input: Tensor, taps: Tensor, weight: Tensor | None, bias: Tensor | None, conv: Conv
) -> Tensor:
    columns = unfold(input, conv.window) * taps[:, None]
    if weight is None:
        output = columns.sum(2) if bias is None else columns.sum(2) + bias[:, None, None]
    else:
        columns = columns.to(input.dtype).flatten(1, 2)
        output = F.conv2d(columns, as_pointwise(weight), bias, groups=conv.groups)
    return in_layout(output.to(input.dtype), conv.channels_last)


def _plain_backward(*args: Any) -> Tensors:
    grad_output, input, taps, weight, conv, want_input, want_taps, want_weight, want_bias = args
    grad_input, grad_taps, grad_weight, grad_bias = (
        like.new_empty(0) for like in (input, taps, input, input)
    )
    grad_columns = grad_output[:, :, None]
    if weight is not None and (want_input or want_taps):
        grad_columns = F.conv_transpose2d(grad_output, as_pointwise(weight), groups=conv.groups)
        grad_columns = grad_columns.unflatten(1, (input.size(1), taps.size(1)))
    if want_input:
        grad_input = fold(grad_columns * taps[:, None], conv.window, input.shape)
        grad_input = in_layout(grad_input.to(input.dtype), conv.channels_last)
    if want_taps:
        grad_taps = (grad_columns.to(taps.dtype) * unfold(input, conv.window)).sum(1).contiguous()
    if weight is not None and want_weight:
        columns = (unfold(input, conv.window) * taps[:, None]).to(input.dtype).flatten(1, 2)
        grad_weight = conv2d_weight(
            columns, as_pointwise(weight).shape, grad_output, groups=conv.groups
        ).reshape(weight.shape)
    if want_bias:
        grad_bias = grad_output.sum((0, 2, 3), dtype=taps.dtype).to(input.dtype)
    return grad_input, grad_taps, grad_weight, grad_bias


def empty_output(input: Tensor, weight: Tensor | None, conv: Any) -> Tensor:
    channels = input.size(1) if weight is None else weight.size(0)
    shape = (input.size(0), channels, *output_size(conv.window, input.shape))
    return empty(input, shape, channels_last=conv.channels_last)


def empty_gradients(*args: Any) -> Tensors:
    grad_output, input, taps, weight, conv, want_input, want_taps, want_weight, want_bias = args
    return (
        empty(input, input.shape, want_input, conv.channels_last),
        empty(taps, taps.shape, want_taps),
        torch.empty_like(weight) if weight is not None and want_weight else input.new_empty(0),
        empty(input, grad_output.shape[1:2], want_bias),
    )


def conv_flops(input: torch.Size, weight: torch.Size | None, conv: Any, *wanted: bool) -> int:
    """As PyTorch counts them: multiplications and additions, and none for pooling or a bias."""
    pixels = input[0] * math.prod(output_size(conv.window, input))
    products = sum(wanted[:3]) if wanted else 1
    return 0 if weight is None else 2 * pixels * math.prod(weight) * products


conv_forward = Kernel(
    "conv_forward",
    Conv,
    lambda input, taps, weight, bias, conv: empty_output(input, weight, conv),
    _plain,
    quick_apply(WeightedConv),
    lambda input, taps, weight, bias, conv: conv_flops(input, weight, conv),
)
conv_backward = Kernel(
    "conv_backward",
    Conv,
    empty_gradients,
    _plain_backward,
    quick_apply(WeightedConvGradients),
    lambda grad_output, input, taps, weight, *rest: conv_flops(input, weight, *rest),
)
