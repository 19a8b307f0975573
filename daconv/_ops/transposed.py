"""Transposed convolution with tap weights: the convolution's input gradient, with a bias.

Its own gradients are the convolution's other primitives, with input and output changing places.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from daconv._ops.convolution import Conv, as_pointwise, conv_backward, conv_forward
from daconv._ops.dispatch import Kernel, Tensors, composite, empty, only
from daconv._ops.layout import in_layout, wants_channels_last
from daconv._ops.precision import filter_operands, table_dtype, uses_tf32, with_present_tf32
from daconv._ops.torch_private import quick_apply
from daconv._ops.unfolding import fold
from daconv._ops.window import Window, axes


def transposed_size(
    window: Window, size: Sequence[int], output_padding: Sequence[int]
) -> list[int]:
    return [
        (count - 1) * axis.stride + axis.span - axis.before - axis.after + extra
        for axis, count, extra in zip(axes(window), size[-2:], output_padding, strict=True)
    ]


@composite(
    "Tensor input, Tensor taps, Tensor weight, Tensor? bias, int[] window, "
    "int[] output_padding, int groups"
)
def weighted_conv_transpose2d(*args: Any) -> Any:
    input, taps, weight, bias, window, output_padding, groups = args
    input, weight, bias = filter_operands(input, weight, bias)
    conv = Conv(window, groups, wants_channels_last(input, weight), uses_tf32(input))
    (rows, bottom), (columns, right) = map(divmod, output_padding, window[2:4])
    if rows or columns:  # a dilation allows so much padding that it holds further windows
        input, taps = (F.pad(image, (0, columns, 0, rows)) for image in (input, taps))
    taps = taps.to(table_dtype(input.dtype))
    return conv_transpose((input, taps, weight, bias), conv, (bottom, right))


class WeightedConvTranspose(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *factors, bias, ctx.conv, output_padding = args
        ctx.save_for_backward(*factors)
        return conv_transpose.launch(*factors, bias, *ctx.conv, output_padding)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (input, taps, weight), conv = ctx.saved_tensors, with_present_tf32(ctx.conv)
        want_input, want_taps, want_weight, want_bias, _, _ = ctx.needs_input_grad
        grad_input = conv_forward((grad, taps, weight, None), conv) if want_input else None
        wanted = False, want_taps, want_weight, False
        grads: Tensors = (None,) * 4
        if any(wanted):
            grads = only(wanted, conv_backward((input, grad, taps, weight), conv, *wanted))
        return grad_input, *grads[1:3], grad.sum((0, 2, 3)) if want_bias else None, None, None


def _plain(*args: Any) -> Tensor:
    input, taps, weight, bias, conv, output_padding = args
    sent = F.conv_transpose2d(input, as_pointwise(weight), groups=conv.groups)
    sent = sent.unflatten(1, (weight.size(1) * conv.groups, taps.size(1))) * taps[:, None]
    output = fold(sent, conv.window, transposed_size(conv.window, input.shape, output_padding))
    output = output if bias is None else output + bias[:, None, None]
    return in_layout(output.to(input.dtype), conv.channels_last)


def _shape(*args: Any) -> Tensor:
    input, _, weight, _, conv, output_padding = args
    size = transposed_size(conv.window, input.shape, output_padding)
    shape = (input.size(0), weight.size(1) * conv.groups, *size)
    return empty(input, shape, channels_last=conv.channels_last)


def _flops(input: torch.Size, taps: torch.Size, weight: torch.Size, *rest: Any) -> int:
    return 2 * math.prod(input) * math.prod(weight[1:])


conv_transpose = Kernel(
    "conv_transpose", Conv, _shape, _plain, quick_apply(WeightedConvTranspose), _flops
)
