"""From depth to result in one operator and one autograd node.

That halves the host's work, and lets the tensor-core kernels go without a table of tap weights.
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
    run_kernel,
    similarity,
    table_gradients,
    with_gradients,
)
from daconv._precision import tf32_allowed
from daconv._route import needs_plain_form

_FORWARD = torch.ops.daconv.depth_conv_forward.default
_BACKWARD = torch.ops.daconv.depth_conv_backward.default


def _forward_in_steps(input: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Any:
    *table_arguments, groups, channels_last, allow_tf32 = rest
    window = table_arguments[-2]
    taps = similarity(*table_arguments)
    taps = taps if input.dtype is torch.float64 else taps.float()
    return conv_forward(input, taps, weight, bias, window, groups, channels_last, allow_tf32)


def _backward_in_steps(
    grad_output: Tensor, input: Tensor, weight: Tensor | None, *rest: Any
) -> Any:
    depth, alpha_tensor, alpha, missing, window, divisor, *options = rest
    taps = similarity(depth, alpha_tensor, alpha, missing, window, divisor)
    return conv_backward(grad_output, input, taps, weight, window, *options)


with_gradients(_FORWARD, _forward_in_steps, _forward_in_steps)
_backward = with_gradients(_BACKWARD, _backward_in_steps, _backward_in_steps)


class DepthAware(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, weight, bias, depth, alpha_tensor, ctx.options = args
        ctx.save_for_backward(input, weight, depth, alpha_tensor)
        return run_kernel(_FORWARD, input, weight, bias, depth, alpha_tensor, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Gradients:
        saved = ctx.saved_tensors
        *options, allow_tf32 = ctx.options
        want_input, want_weight, want_bias, want_depth, want_alpha, _ = ctx.needs_input_grad
        wanted = (want_input, want_depth or want_alpha, want_weight, want_bias)
        grad_input, grad_taps, grad_weight, grad_bias = _backward(
            grad_output, *saved, *options, allow_tf32 and tf32_allowed(), *wanted
        )
        grads: Gradients = (None, None)
        if want_depth or want_alpha:
            depth, alpha_tensor = saved[2:]
            grads = table_gradients(
                grad_taps, None, depth, alpha_tensor, options[:4], (want_depth, want_alpha)
            )
        return (
            grad_input if want_input else None,
            grad_weight if want_weight else None,
            grad_bias if want_bias else None,
            *grads,
            None,
        )


# Function.apply spends microseconds on preparing for torch.func, which never comes this way.
_apply_depth_aware: Callable[..., Any] = super(Function, DepthAware).apply


def similarity_and_conv(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    depth: Tensor,
    alpha_tensor: Tensor | None,
    options: Sequence[Any],
) -> Any:
    """`options` are depth_conv_forward's other arguments."""
    tensors = (input, weight, bias, depth, alpha_tensor)
    wider_depth = depth.dtype is torch.float64 and input.dtype is not torch.float64
    if wider_depth or needs_plain_form(input) or torch._C._is_tracing():
        return _forward_in_steps(*tensors, *options)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
        return _apply_depth_aware(*tensors, options)
    return run_kernel(_FORWARD, *tensors, *options)
