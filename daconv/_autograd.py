"""Gradients of the four operators.

<grad_output, conv(input, taps, weight)> is linear in each argument, so each operator's backward is
made of the others, to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from daconv import _plain
from daconv._ops import library
from daconv._precision import tf32_allowed
from daconv._route import needs_plain_form
from daconv._window import NO_DIVISOR

Gradients = tuple[Tensor | None, ...]

_SIMILARITY = torch.ops.daconv.similarity.default
_SIMILARITY_BACKWARD = torch.ops.daconv.similarity_backward.default
_CONV_FORWARD = torch.ops.daconv.conv_forward.default
_CONV_BACKWARD = torch.ops.daconv.conv_backward.default


def run_kernel(op: Callable[..., Any], *args: Any) -> Any:
    try:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*args)
    except RuntimeError as error:
        # The stable ABI keeps an error's text, but not always its type.
        message = str(error)
        if "out of memory" in message and not isinstance(error, torch.OutOfMemoryError):
            raise torch.OutOfMemoryError(message) from None
        if message.startswith("daconv: ") and not message.startswith("daconv: CUDA error"):
            raise ValueError(message) from None
        raise


def with_gradients(
    op: Any, differentiable: Callable[..., Any], plain: Callable[..., Any]
) -> Callable[..., Any]:
    """Registers the operator's autograd kernel. Returns a quicker way to call the operator."""

    def autograd_kernel(*args: Any) -> Any:
        if needs_plain_form(args[0]):
            return plain(*args)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return differentiable(*args)
        return run_kernel(op, *args)

    def call(*args: Any) -> Any:
        # Only the dispatcher keeps the history of `is_grads_batched` gradients.
        if torch.is_grad_enabled() and not needs_plain_form(args[0]):
            return op(*args)
        return autograd_kernel(*args)

    library.impl(op.name().removeprefix("daconv::"), autograd_kernel, "Autograd")
    return call


def table_gradients(
    grad_taps: Tensor,
    taps: Tensor | None,
    depth: Tensor,
    alpha_tensor: Tensor | None,
    options: Sequence[Any],
    wanted: Sequence[bool],
) -> Gradients:
    """The gradients of depth and alpha. `options` are similarity's other arguments."""
    *options, divisor = options
    if divisor != NO_DIVISOR:
        taps = similarity(depth, alpha_tensor, *options, divisor) if taps is None else taps
        grad_taps = grad_taps - (grad_taps * taps).sum(1, keepdim=True)
    grad_depth, grad_alpha = similarity_backward(
        grad_taps, taps, depth, alpha_tensor, *options, *wanted
    )
    return grad_depth if wanted[0] else None, grad_alpha if wanted[1] else None


def conv_gradients(
    grad_output: Tensor, factors: Sequence[Any], options: Sequence[Any], wanted: Sequence[bool]
) -> Gradients:
    """The gradients of the factors (input, taps, weight) and of the bias."""
    window, groups, channels_last, allow_tf32 = options
    allow_tf32 = allow_tf32 and tf32_allowed()
    grads = conv_backward(grad_output, *factors, window, groups, channels_last, allow_tf32, *wanted)
    return tuple([grad if want else None for grad, want in zip(grads, wanted, strict=True)])


class DepthSimilarity(Function):
    @staticmethod
    def forward(ctx: Any, depth: Tensor, alpha_tensor: Tensor | None, *options: Any) -> Tensor:
        taps: Tensor = run_kernel(_SIMILARITY, depth, alpha_tensor, *options)
        ctx.save_for_backward(taps, depth, alpha_tensor)
        ctx.options = options
        return taps

    @staticmethod
    def backward(ctx: Any, grad_taps: Tensor) -> Gradients:
        taps, depth, alpha_tensor = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:2]
        grads = table_gradients(grad_taps, taps, depth, alpha_tensor, ctx.options, wanted)
        return grads + (None,) * len(ctx.options)


class WeightedConv(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        ctx.save_for_backward(*args[:3])
        ctx.options = args[4:]
        return run_kernel(_CONV_FORWARD, *args)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Gradients:
        wanted = ctx.needs_input_grad[:4]
        grads = conv_gradients(grad_output, ctx.saved_tensors, ctx.options, wanted)
        return grads + (None,) * len(ctx.options)


def _add(total: Tensor | None, term: Tensor | None) -> Tensor | None:
    return term if total is None else total if term is None else total + term


class WeightedConvGradients(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        ctx.save_for_backward(*args[:4])
        ctx.options, ctx.computed = args[4:8], args[8:]
        ctx.set_materialize_grads(False)
        grads = run_kernel(_CONV_BACKWARD, *args)
        ctx.mark_non_differentiable(*(g for g, c in zip(grads, ctx.computed, strict=True) if not c))
        return grads

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Gradients:
        grad_output, *factors = ctx.saved_tensors
        want_output, *want_factors = ctx.needs_input_grad[:4]
        grads: list[Tensor | None] = [None] * 4
        # A factor's cotangent takes that factor's place in the product.
        for place, cotangent in enumerate(cotangents[:3]):
            if cotangent is None or not ctx.computed[place]:
                continue
            replaced = [*factors[:place], cotangent, *factors[place + 1 :]]
            if want_output:
                grads[0] = _add(grads[0], conv_forward(*replaced, None, *ctx.options))
            wanted = [want and other != place for other, want in enumerate(want_factors)]
            if any(wanted):
                terms = conv_gradients(grad_output, replaced, ctx.options, [*wanted, False])
                grads[1:] = map(_add, grads[1:], terms)
        if want_output and ctx.computed[3] and cotangents[3] is not None:
            grads[0] = _add(grads[0], cotangents[3][:, None, None].expand_as(grad_output))
        return (*grads, *(None,) * 8)


similarity = with_gradients(_SIMILARITY, DepthSimilarity.apply, _plain.similarity)
similarity_backward = with_gradients(
    _SIMILARITY_BACKWARD, _plain.similarity_backward, _plain.similarity_backward
)
conv_forward = with_gradients(_CONV_FORWARD, WeightedConv.apply, _plain.conv_forward)
conv_backward = with_gradients(_CONV_BACKWARD, WeightedConvGradients.apply, _plain.conv_backward)
