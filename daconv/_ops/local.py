"""Per-pixel filters.

<values, filter(input, filters)> is linear in all three. `filter`, `spread` and `dot` are its
gradients in each, so between them they give every derivative, to any order.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from daconv._ops.dispatch import Kernel, Tensors, composite, empty
from daconv._ops.layout import in_layout, wants_channels_last
from daconv._ops.padding import pad
from daconv._ops.precision import autocast_dtype, table_dtype
from daconv._ops.torch_private import quick_apply
from daconv._ops.unfolding import fold, unfold
from daconv._ops.window import Window, output_size, without_padding


class Local(NamedTuple):
    window: Window
    upsample: int

    def size(self, input: Tensor) -> tuple[int, int]:
        height, width = output_size(self.window, input.shape)
        return height * self.upsample, width * self.upsample


def _padded(image: Tensor, window: Window, mode: str) -> tuple[Tensor, Window]:
    if mode == "zeros":
        return image, window
    # Autocast widens some kinds of padding.
    return pad(image, window, mode).to(image.dtype), without_padding(window)


@composite("Tensor input, Tensor filters, int[] window, int upsample, str padding_mode")
def local_filter2d(
    input: Tensor, filters: Tensor, window: Window, upsample: int, padding_mode: str
) -> Any:
    channels_last = wants_channels_last(input, None)
    input, window = _padded(input, window, padding_mode)
    if filters.dtype is not input.dtype:
        filters = filters.to(table_dtype(input.dtype))
    return local_filter((input, filters), Local(window, upsample), channels_last)


@composite("Tensor query, Tensor key, int[] window, int groups, int upsample, str padding_mode")
def local_dot2d(
    query: Tensor, key: Tensor, window: Window, groups: int, upsample: int, padding_mode: str
) -> Any:
    if query.dtype is not key.dtype:
        if not autocast_dtype(key):
            raise TypeError(f"daconv: query is {query.dtype}, but key is {key.dtype}")
        dtype = torch.promote_types(query.dtype, key.dtype)
        query, key = query.to(dtype), key.to(dtype)
    key, window = _padded(key, window, padding_mode)
    return local_dot((query, key), Local(window, upsample), groups, False)


def _filter_gradient(values: Tensor, input: Tensor, filters: Tensor, local: Local) -> Any:
    return local_dot((values, input), local, filters.size(1), filters.dtype is not input.dtype)


def _filter_like(like: Tensor, input: Tensor, filters: Tensor, local: Local) -> Any:
    return local_filter((input, filters), local, wants_channels_last(like, None))


def _spread_like(like: Tensor, values: Tensor, filters: Tensor, local: Local) -> Any:
    return local_spread((values, filters, like.detach()), local, wants_channels_last(like, None))


class LocalFilter(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        input, filters, ctx.local, channels_last = args
        ctx.save_for_backward(input, filters)
        return local_filter.launch(input, filters, *ctx.local, channels_last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (input, filters), wanted = ctx.saved_tensors, ctx.needs_input_grad
        grad_input = _spread_like(input, grad, filters, ctx.local) if wanted[0] else None
        grad_filters = _filter_gradient(grad, input, filters, ctx.local) if wanted[1] else None
        return grad_input, grad_filters, None, None


class LocalSpread(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        values, filters, like, ctx.local, channels_last = args
        ctx.save_for_backward(values, filters)
        return local_spread.launch(values, filters, like, *ctx.local, channels_last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (values, filters), wanted = ctx.saved_tensors, ctx.needs_input_grad
        grad_values = _filter_like(values, grad, filters, ctx.local) if wanted[0] else None
        grad_filters = _filter_gradient(values, grad, filters, ctx.local) if wanted[1] else None
        return grad_values, grad_filters, None, None, None


class LocalDot(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        query, key, ctx.local, groups, wide = args
        ctx.save_for_backward(query, key)
        return local_dot.launch(query, key, *ctx.local, groups, wide)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (query, key), wanted = ctx.saved_tensors, ctx.needs_input_grad
        grad_query = _filter_like(query, key, grad, ctx.local) if wanted[0] else None
        grad_key = _spread_like(key, query, grad, ctx.local) if wanted[1] else None
        return grad_query, grad_key, None, None, None


def _grouped(image: Tensor, groups: int) -> Tensor:
    """(N, C, ...) as (N, groups, C / groups, ...), in the dtype of the sums."""
    return torch.unflatten(image.to(table_dtype(image.dtype)), 1, (groups, image.size(1) // groups))


def _windows(input: Tensor, groups: int, local: Local) -> Tensor:
    taps = unfold(_grouped(input, groups), local.window)
    if local.upsample == 1:
        return taps
    return taps.repeat_interleave(local.upsample, 4).repeat_interleave(local.upsample, 5)


def _plain_filter(input: Tensor, filters: Tensor, local: Local, channels_last: bool) -> Tensor:
    output = (_windows(input, filters.size(1), local) * filters[:, :, None]).sum(3).flatten(1, 2)
    return in_layout(output.to(input.dtype), channels_last)


def _plain_spread(
    values: Tensor, filters: Tensor, like: Tensor, local: Local, channels_last: bool
) -> Tensor:
    terms = (_grouped(values, filters.size(1))[:, :, :, None] * filters[:, :, None]).flatten(1, 2)
    cells = terms.unflatten(4, (-1, local.upsample)).unflatten(3, (-1, local.upsample))
    return in_layout(
        fold(cells.sum((4, 6)), local.window, like.shape).to(like.dtype), channels_last
    )


def _plain_dot(query: Tensor, key: Tensor, local: Local, groups: int, wide: bool) -> Tensor:
    dots = (_windows(key, groups, local) * _grouped(query, groups)[:, :, :, None]).sum(2)
    return (dots if wide else dots.to(key.dtype)).contiguous()


def _filter_shape(input: Tensor, filters: Tensor, local: Local, channels_last: bool) -> Tensor:
    return empty(input, (*input.shape[:2], *local.size(input)), channels_last=channels_last)


def _spread_shape(
    values: Tensor, filters: Tensor, like: Tensor, local: Local, channels_last: bool
) -> Tensor:
    return empty(like, like.shape, channels_last=channels_last)


def _dot_shape(query: Tensor, key: Tensor, local: Local, groups: int, wide: bool) -> Tensor:
    shape = (key.size(0), groups, local.window[0] * local.window[1], *local.size(key))
    return key.new_empty(shape, dtype=table_dtype(key.dtype) if wide else key.dtype)


local_filter = Kernel("local_filter", Local, _filter_shape, _plain_filter, quick_apply(LocalFilter))
local_spread = Kernel("local_spread", Local, _spread_shape, _plain_spread, quick_apply(LocalSpread))
local_dot = Kernel("local_dot", Local, _dot_shape, _plain_dot, quick_apply(LocalDot))
