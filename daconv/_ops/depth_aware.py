"""The paper's convolution and pooling: similarity and convolution in one kernel call.

That halves the host's work, and lets the tensor-core kernels go without a table of tap weights.
"""

from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd import Function

from daconv._ops.convolution import (
    Conv,
    conv_backward,
    conv_flops,
    conv_forward,
    empty_gradients,
    empty_output,
)
from daconv._ops.dispatch import Kernel, Tensors, composite, empty, only
from daconv._ops.layout import wants_channels_last
from daconv._ops.precision import filter_operands, table_dtype, uses_tf32, with_present_tf32
from daconv._ops.similarity import Decay, similarity, table_gradients, table_operands
from daconv._ops.torch_private import quick_apply
from daconv._ops.window import NO_DIVISOR, Window, table_shape


class DepthConv(NamedTuple):
    alpha: float
    missing: float | None
    window: Window
    divisor: int
    groups: int
    channels_last: bool
    allow_tf32: bool

    @property
    def decay(self) -> Decay:
        return Decay(self.alpha, self.missing, self.window)

    @property
    def conv(self) -> Conv:
        return Conv(self.window, self.groups, self.channels_last, self.allow_tf32)


@composite(
    "Tensor input, Tensor depth, Tensor? weight, Tensor? bias, Tensor? alpha_tensor, float alpha, "
    "float? missing, int[] window, int groups, int divisor"
)
def depth_aware(*args: Any) -> Any:
    """Convolution, or pooling if there is no weight."""
    input, depth, weight, bias, alpha_tensor, alpha, missing, window, groups, divisor = args
    if weight is None:
        groups = input.size(1)
    else:
        input, weight, bias = filter_operands(input, weight, bias)
    least = table_dtype(input.dtype)
    depth, alpha_tensor, missing = table_operands(depth, alpha_tensor, missing, least)
    channels_last = wants_channels_last(input, weight)
    options = DepthConv(alpha, missing, window, divisor, groups, channels_last, uses_tf32(input))
    tensors = input, weight, bias, depth, alpha_tensor
    # The one kernel cannot take its differences in float64 and its sums in float32.
    return forward(tensors, options) if depth.dtype is least else _in_steps(*tensors, options)


class DepthAware(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, weight, bias, depth, alpha_tensor, ctx.options = args
        ctx.save_for_backward(input, weight, depth, alpha_tensor)
        return forward.launch(input, weight, bias, depth, alpha_tensor, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensors:
        saved, options = ctx.saved_tensors, with_present_tf32(ctx.options)
        want_input, want_weight, want_bias, *want_sources, _ = ctx.needs_input_grad
        wanted = want_input, any(want_sources), want_weight, want_bias
        taps = None
        if wanted[1] and (options.divisor != NO_DIVISOR or grad_output.is_cpu):
            # There both steps would build the table.
            taps = similarity(saved[2:], options.decay, options.divisor)
            grads = conv_backward((grad_output, saved[0], taps, saved[1]), options.conv, *wanted)
        else:
            grads = backward((grad_output, *saved), options, *wanted)
        grad_input, grad_taps, grad_weight, grad_bias = only(wanted, grads)
        grad_sources: Tensors = (None, None)
        if grad_taps is not None:
            grad_sources = table_gradients(
                grad_taps, taps, saved[2:], options.decay, options.divisor, want_sources
            )
        return grad_input, grad_weight, grad_bias, *grad_sources, None


def _in_steps(*args: Any) -> Any:
    input, weight, bias, depth, alpha_tensor, options = args
    taps = similarity((depth, alpha_tensor), options.decay, options.divisor)
    return conv_forward((input, taps.to(table_dtype(input.dtype)), weight, bias), options.conv)


def _backward_in_steps(*args: Any) -> Any:
    grad_output, input, weight, depth, alpha_tensor, options, *wanted = args
    taps = similarity((depth, alpha_tensor), options.decay, options.divisor)
    return conv_backward((grad_output, input, taps, weight), options.conv, *wanted)


def _backward_shapes(*args: Any) -> Tensors:
    grad_output, input, weight, depth, _, options, *wanted = args
    taps = empty(depth, table_shape(options.window, depth.shape))
    return empty_gradients(grad_output, input, taps, weight, options, *wanted)


forward = Kernel(
    "depth_conv_forward",
    DepthConv,
    lambda input, weight, bias, depth, alpha, options: empty_output(input, weight, options),
    _in_steps,
    quick_apply(DepthAware),
    lambda input, weight, bias, depth, alpha, options: conv_flops(input, weight, options),
)
backward = Kernel(
    "depth_conv_backward",
    DepthConv,
    _backward_shapes,
    _backward_in_steps,
    flops=lambda grad_output, input, weight, depth, alpha, *rest: conv_flops(input, weight, *rest),
)
