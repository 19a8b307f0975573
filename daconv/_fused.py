"""From depth to result in one operator and one autograd node.

That halves the host's work, and lets a stem go without a table of tap weights.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from daconv._autograd import (
    Gradients,
    conv_backward,
    conv_forward,
    conv_gradients,
    run_kernel,
    similarity,
    table_gradients,
)
from daconv._ops import library
from daconv._precision import tf32_allowed
from daconv._route import needs_plain_form
from daconv._window import Window

_FORWARD = torch.ops.daconv.depth_conv_forward.default
_FILTER_BACKWARD = torch.ops.daconv.depth_filter_backward.default

# A table is saved for the backward pass if the input is this many times as large. Otherwise
# (stems, large kernels) it is computed again.
_INPUT_TO_SAVED_TABLE = 3


def _is_worth_saving(input: Tensor, depth: Tensor, window: Window) -> bool:
    input_bytes = input.size(1) * input.element_size() * window[2] * window[3]
    table_bytes = window[0] * window[1] * depth.element_size()
    return bool(input_bytes >= _INPUT_TO_SAVED_TABLE * table_bytes)


def _forward_in_steps(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> tuple[Tensor, Tensor]:
    *table_arguments, groups, channels_last, allow_tf32, want_taps = rest
    window = table_arguments[-2]
    taps = similarity(*table_arguments)
    taps = taps if input.dtype is torch.float64 else taps.float()
    output = conv_forward(input, taps, weight, bias, window, groups, channels_last, allow_tf32)
    return output, taps if want_taps else taps.detach().new_empty(0)


def _filter_backward_in_steps(
    grad_output: Tensor, input: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    *table_arguments, groups, allow_tf32, want_bias = rest
    options = (table_arguments[-2], groups, False, allow_tf32, False, False, True, want_bias)
    grads = conv_backward(grad_output, input, similarity(*table_arguments), weight, *options)
    return grads[2], grads[3]


def _differentiable_in_steps(op: Any, in_steps: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        needs_history = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        if needs_history or needs_plain_form(args[0]):
            return in_steps(*args)
        return run_kernel(op, *args)

    library.impl(op.name().removeprefix("daconv::"), call, "Autograd")
    return call


_differentiable_in_steps(_FORWARD, _forward_in_steps)
_filter_backward = _differentiable_in_steps(_FILTER_BACKWARD, _filter_backward_in_steps)


class DepthAware(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, weight, _, depth, alpha_tensor, ctx.options = args
        table_options, (window, *options) = ctx.options
        saves = _is_worth_saving(input, depth, window)
        output, taps = run_kernel(_FORWARD, *args[:5], *table_options, *options, saves)
        ctx.save_for_backward(input, weight, depth, alpha_tensor, taps if saves else None)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Gradients:
        input, weight, depth, alpha_tensor, taps = ctx.saved_tensors
        table_options, conv_options = ctx.options
        want_input, want_weight, want_bias, *want_table = ctx.needs_input_grad[:5]
        want_taps = any(want_table)
        higher_order = torch.is_grad_enabled()
        if taps is None and want_weight and not (want_input or want_taps or higher_order):
            _, groups, _, allow_tf32 = conv_options
            options = (*table_options, groups, allow_tf32 and tf32_allowed(), want_bias)
            grads = _filter_backward(grad_output, input, weight, depth, alpha_tensor, *options)
            return None, grads[0], grads[1] if want_bias else None, None, None, None

        # A higher derivative needs a table that remembers where it came from.
        if taps is None or (want_taps and higher_order):
            taps = similarity(depth, alpha_tensor, *table_options)
        wanted = (want_input, want_taps, want_weight, want_bias)
        grad_input, grad_taps, grad_weight, grad_bias = conv_gradients(
            grad_output, (input, taps, weight), conv_options, wanted
        )
        grads = (None, None)
        if grad_taps is not None:
            grads = table_gradients(grad_taps, taps, depth, alpha_tensor, table_options, want_table)
        return grad_input, grad_weight, grad_bias, *grads, None


# Function.apply spends microseconds on preparing for torch.func, which never comes this way.
_apply_depth_aware: Callable[..., Any] = super(Function, DepthAware).apply


def similarity_and_conv(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    depth: Tensor,
    alpha_tensor: Tensor | None,
    table_options: Sequence[Any],
    conv_options: Sequence[Any],
) -> Any:
    tensors = (input, weight, bias, depth, alpha_tensor)
    wider_depth = depth.dtype is torch.float64 and input.dtype is not torch.float64
    if wider_depth or needs_plain_form(input) or torch._C._is_tracing():
        return _forward_in_steps(*tensors, *table_options, *conv_options[1:], True)[0]
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
        return _apply_depth_aware(*tensors, (table_options, conv_options))
    return run_kernel(_FORWARD, *tensors, *table_options, *conv_options[1:], False)[0]
