"""The table of tap weights, from depth."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from daconv._ops.arguments import alpha_beside
from daconv._ops.dispatch import Kernel, Tensors, composite, empty, only
from daconv._ops.precision import rounded, widen_depth
from daconv._ops.torch_private import quick_apply
from daconv._ops.unfolding import fold_differences, known_or_nan, taps_and_centres, unfold
from daconv._ops.window import IMAGE_AND_PADDING, NO_DIVISOR, Window, table_shape


class Decay(NamedTuple):
    alpha: float  # unless a tensor is given
    missing: float | None
    window: Window


def table_operands(
    depth: Tensor, alpha_tensor: Tensor | None, missing: float | None, least: torch.dtype
) -> tuple[Tensor, Tensor | None, float | None]:
    """depth, alpha_tensor and missing as the kernels take them."""
    if missing is not None:
        missing = rounded(missing, depth.dtype)
    if depth.dtype is not least:
        depth = widen_depth(depth, least)
    return depth, None if alpha_tensor is None else alpha_beside(alpha_tensor, depth), missing


@composite("Tensor depth, Tensor? alpha_tensor, float alpha, float? missing, int[] window")
def depth_similarity(
    depth: Tensor, alpha_tensor: Tensor | None, alpha: float, missing: float | None, window: Window
) -> Any:
    depth, alpha_tensor, missing = table_operands(depth, alpha_tensor, missing, torch.float32)
    return similarity((depth, alpha_tensor), Decay(alpha, missing, window), NO_DIVISOR)


def table_gradients(
    grad_taps: Tensor,
    taps: Tensor | None,
    sources: Tensors,
    decay: Decay,
    divisor: int,
    wanted: Any,
) -> Tensors:
    """The gradients of the table's sources, which are depth and alpha."""
    if divisor != NO_DIVISOR:
        taps = similarity(sources, decay, divisor) if taps is None else taps
        grad_taps = grad_taps - (grad_taps * taps).sum(1, keepdim=True)
    return only(wanted, similarity_backward((grad_taps, taps, *sources), decay, *wanted))


class DepthSimilarity(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        depth, alpha_tensor, ctx.decay, ctx.divisor = args
        taps = similarity.launch(depth, alpha_tensor, *ctx.decay, ctx.divisor)
        ctx.save_for_backward(taps, depth, alpha_tensor)
        return taps

    @staticmethod
    def backward(ctx: Any, grad_taps: Tensor) -> Tensors:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        grads = table_gradients(grad_taps, saved[0], saved[1:], ctx.decay, ctx.divisor, wanted)
        return *grads, None, None


def _differences_and_alpha(
    depth: Tensor, alpha_tensor: Tensor | None, decay: Decay
) -> tuple[Tensor, Tensor | float]:
    """centre - tap is 0 where either is unknown. Nothing is infinite, since inf * 0 is NaN."""
    taps, centres = taps_and_centres(known_or_nan(depth, decay.missing), decay.window)
    differences, largest = centres - taps, torch.finfo(depth.dtype).max
    alpha = min(decay.alpha, largest) if alpha_tensor is None else alpha_tensor.clamp(max=largest)
    return torch.where(differences.isnan(), 0.0, differences).clamp(-largest, largest), alpha


def _plain(depth: Tensor, alpha_tensor: Tensor | None, decay: Decay, divisor: int) -> Tensor:
    differences, alpha = _differences_and_alpha(depth, alpha_tensor, decay)
    taps = torch.exp(differences.abs() * -alpha)
    if divisor == NO_DIVISOR:
        return taps
    taps = taps * unfold(torch.ones_like(depth), decay.window, float(divisor == IMAGE_AND_PADDING))
    return taps / taps.sum(1, keepdim=True)


def _plain_backward(*args: Any) -> Tensors:
    grad_taps, taps, depth, alpha_tensor, decay, want_depth, want_alpha = args
    if taps is None:
        taps = _plain(depth, alpha_tensor, decay, NO_DIVISOR)
    differences, alpha = _differences_and_alpha(depth, alpha_tensor, decay)
    grad_exponents = grad_taps * taps
    grad_depth, grad_alpha = depth.new_empty(0), depth.new_empty(0)
    if want_depth:
        pulls = grad_exponents * differences.sign() * alpha
        grad_depth = fold_differences(pulls, decay.window, depth.shape)
    if want_alpha:
        grad_alpha = -(grad_exponents * differences.abs()).sum()
    return grad_depth, grad_alpha


def _shape(depth: Tensor, alpha_tensor: Tensor | None, decay: Decay, divisor: int) -> Tensor:
    return empty(depth, table_shape(decay.window, depth.shape))


def _backward_shapes(*args: Any) -> Tensors:
    _, _, depth, _, _, want_depth, want_alpha = args
    return empty(depth, depth.shape, want_depth), empty(depth, (), want_alpha)


similarity = Kernel("similarity", Decay, _shape, _plain, quick_apply(DepthSimilarity))
similarity_backward = Kernel("similarity_backward", Decay, _backward_shapes, _plain_backward)
