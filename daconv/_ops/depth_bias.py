"""The depth bias: a pointwise convolution of features of the surface under each window."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function
from torch.autograd.graph import increment_version

from daconv._ops.convolution import as_pointwise
from daconv._ops.dispatch import Kernel, Tensors, composite, empty, is_unobserved, only
from daconv._ops.layout import in_layout, wants_channels_last
from daconv._ops.precision import (
    autocast_dtype,
    rounded,
    table_dtype,
    uses_tf32,
    widen_depth,
    with_present_tf32,
)
from daconv._ops.torch_private import any_requires_grad, convolutions_use_tf32, quick_apply
from daconv._ops.unfolding import fold_differences, known_or_nan, taps_and_centres
from daconv._ops.window import Window, table_shape

RATES = (5, 40)  # each for a nearer tap and then for a farther one
FEATURES = 2 * len(RATES)


class Bias(NamedTuple):
    missing: float | None
    window: Window
    channels_last: bool
    allow_tf32: bool


def _operands(*args: Any) -> tuple[Tensors, Bias]:
    input, depth, weight, gain, missing, window = args
    dtype, wide = input.dtype, table_dtype(input.dtype)
    # The kernels take a float32 weight beside 16 bits as it is, which spares autocast's copy.
    if weight.dtype is not dtype and weight.dtype is not wide:
        if not autocast_dtype(input):
            raise TypeError(f"daconv: weight is {weight.dtype}, but input is {dtype}")
        weight = weight.to(dtype)
    if gain is not None and (gain.requires_grad or gain.dtype is not weight.dtype):
        weight, gain = _gained(weight, gain).to(weight.dtype), None
    if missing is not None:
        missing = rounded(rounded(missing, depth.dtype), wide)
    if depth.dtype is not wide:
        depth = widen_depth(depth, wide).to(wide)
    bias = Bias(missing, window, wants_channels_last(input, None), uses_tf32(input))
    return (input, depth, weight, gain), bias


@composite("Tensor input, Tensor depth, Tensor weight, Tensor? gain, float? missing, int[] window")
def depth_bias(*args: Any) -> Any:
    return forward(*_operands(*args))


def suits_in_place(input: Any, depth: Any, weight: Tensor, gain: Tensor) -> bool:
    """Whether the tensors can go to the extension as they are, which checks their shapes."""
    if (
        not is_unobserved(input)
        or type(depth) is not Tensor
        or (input.is_leaf and input.requires_grad)
    ):
        return False
    dtype, own = input.dtype, weight.dtype
    wide = torch.float64 if dtype is torch.float64 else torch.float32
    agree = depth.dtype is wide and (own is dtype or own is wide) and gain.dtype is own
    return agree and not gain.requires_grad and input.dim() == 4


def add_depth_bias(
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    gain: Tensor,
    missing: float | None,
    window: Window,
) -> Tensor:
    """`depth_bias` in place, by the shortest way: a converted network's eager time hangs on it."""
    bias = missing, window, False, input.dtype is torch.float32 and convolutions_use_tf32()
    if torch.is_grad_enabled() and any_requires_grad(input, depth, weight):
        output: Tensor = _apply(input, depth, weight, gain, Bias(*bias), in_place)
    else:
        output = in_place.launch(input, depth, weight, gain, *bias)
        if not torch.is_inference_mode_enabled():
            increment_version(input)
    return output


class DepthBias(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, depth, weight, gain, ctx.bias, kernel = args
        ctx.save_for_backward(depth, weight, gain)
        if kernel is in_place:
            ctx.mark_dirty(input)
        return kernel.launch(input, depth, weight, gain, *ctx.bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensors:
        saved, bias = ctx.saved_tensors, with_present_tf32(ctx.bias)
        _, want_depth, want_weight, *_ = ctx.needs_input_grad
        wanted = want_weight, want_depth
        grad_weight = grad_depth = None
        if any(wanted):
            grad_weight, grad_steps = only(wanted, backward((grad_output, *saved), bias, *wanted))
            if grad_steps is not None:
                depth = _positive_or_nan(saved[0], bias.missing).nan_to_num(1.0)
                grad_depth = fold_differences(grad_steps, bias.window, depth.shape) / depth
        return grad_output, grad_depth, grad_weight, None, None, None


def _positive_or_nan(depth: Tensor, missing: float | None) -> Tensor:
    return torch.where(depth > 0, known_or_nan(depth, missing), math.nan)


def _powers(depth: Tensor, bias: Bias) -> list[tuple[int, Tensor, Tensor]]:
    """For each feature: its signed rate, where it applies, and 1 minus its value there."""
    taps, centres = taps_and_centres(_positive_or_nan(depth, bias.missing), bias.window)
    nearer, farther = taps < centres, taps > centres
    smaller = torch.where(nearer, taps, torch.where(farther, centres, 1.0))
    ratios = smaller / torch.where(nearer, centres, torch.where(farther, taps, 1.0))
    sides = (-1, nearer), (1, farther)
    return [(side * rate, applies, ratios**rate) for rate in RATES for side, applies in sides]


def plain_features(depth: Tensor, bias: Bias) -> Tensor:
    """(N, FEATURES * taps, H_out, W_out), in the order of the weight."""
    return torch.cat([torch.where(at, 1 - power, 0.0) for _, at, power in _powers(depth, bias)], 1)


def _gained(weight: Tensor, gain: Tensor | None) -> Tensor:
    return weight if gain is None else weight * gain[:, None, None, None]


def _plain(input: Tensor, depth: Tensor, weight: Tensor, gain: Tensor | None, bias: Bias) -> Tensor:
    filters = as_pointwise(_gained(weight, gain)).to(input.dtype)
    term = F.conv2d(plain_features(depth, bias).to(input.dtype), filters)
    return in_layout(input + term, bias.channels_last)


def _plain_backward(*args: Any) -> Tensors:
    grad_output, depth, weight, gain, bias, want_weight, want_steps = args
    filters = as_pointwise(_gained(weight, gain)).to(grad_output.dtype)
    grad_weight, grad_steps = weight.new_empty(0), depth.new_empty(0)
    if want_weight:
        features = plain_features(depth, bias).to(grad_output.dtype)
        # Pixels as channels: torch 2.11 cannot differentiate conv2d_weight at a dynamic size.
        grads, features = (
            t.transpose(0, 1).reshape(t.size(1), -1, 1, 1) for t in (grad_output, features)
        )
        grad_weight = F.conv2d(grads, features).reshape(weight.shape)
        grad_weight = _gained(grad_weight.to(weight.dtype), gain)
    if want_steps:
        grads = F.conv_transpose2d(grad_output, filters).chunk(FEATURES, 1)
        terms = zip(_powers(depth, bias), grads, strict=True)
        slopes = [torch.where(at, rate * power * grad, 0.0) for (rate, at, power), grad in terms]
        grad_steps = sum(slopes[1:], slopes[0]).contiguous()
    return grad_weight, grad_steps


def _backward_shapes(*args: Any) -> Tensors:
    _, depth, weight, _, bias, want_weight, want_steps = args
    grad_weight = torch.empty_like(weight) if want_weight else weight.new_empty(0)
    return grad_weight, empty(depth, table_shape(bias.window, depth.shape), want_steps)


def _flops(image: torch.Size, depth: Any, weight: torch.Size, *rest: Any) -> int:
    _, _, *wanted = rest
    return 2 * math.prod(image) * math.prod(weight[1:]) * (sum(wanted) if wanted else 1)


_apply = quick_apply(DepthBias)
forward: Kernel = Kernel(
    "depth_bias_forward",
    Bias,
    lambda input, *rest: empty(input, input.shape, True, rest[-1].channels_last),
    _plain,
    lambda *args: _apply(*args, forward),
    _flops,
)
in_place: Kernel = Kernel(
    "depth_bias_add_",
    Bias,
    lambda input, *rest: input,
    lambda input, *rest: input.copy_(_plain(input, *rest)),
    lambda *args: _apply(*args, in_place),
)
backward = Kernel("depth_bias_backward", Bias, _backward_shapes, _plain_backward, flops=_flops)
