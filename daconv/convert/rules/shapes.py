"""Operators that rearrange a tensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from daconv._ops.torch_private import example_value
from daconv.convert import lines, meeting, places
from daconv.convert.meeting import DETOUR, Found
from daconv.convert.places import Factor, LostError, Place, dim_of, plain
from daconv.convert.rules.table import OF_ALL, OF_FIRST, Rule, Shape, rule_for


@rule_for(OF_FIRST, "view _unsafe_view _reshape_alias reshape squeeze unsqueeze view_copy")
def _view(place: Place, shape: Shape, *args: Any) -> Place:
    if args and isinstance(args[0], torch.dtype):
        raise LostError
    if len(shape) == len(place.dims):  # keeps dimensions apart that a reshape would merge
        sizes = zip(map(places.size_of, place.dims), shape, strict=True)
        if all(example_value(old) == example_value(new) for old, new in sizes):
            return place
    return places.reshaped(place, shape)


@rule_for(OF_FIRST, "as_strided")
def _as_strided(place: Place, shape: Shape, *_: Any) -> Place:
    """As global pooling restrides its channels-last result."""
    if any(map(places.is_spatial, place.dims)) or len(shape) != len(place.dims):
        raise LostError
    return _view(place, shape)


@rule_for(OF_FIRST, "view_as_real")
def _as_real(place: Place, shape: Shape) -> Place:
    return replace(place, dims=(*place.dims, plain(2)))


@rule_for(OF_FIRST, "view_as_complex")
def _as_complex(place: Place, shape: Shape) -> Place:
    return places.reduced(place, -1).with_dim(-1)


@rule_for(OF_FIRST, "permute")
def _permute(place: Place, shape: Shape, order: Sequence[int]) -> Place:
    return replace(place, dims=tuple(place.dims[index] for index in order))


@rule_for(OF_FIRST, "transpose t")
def _transpose(place: Place, shape: Shape, first: int = 0, second: int = -1) -> Place:
    return place.with_dim(first, place.dims[second]).with_dim(second, place.dims[first])


@rule_for(OF_FIRST, "expand")
def _expand(place: Place, shape: Shape, *_: Any, **__: Any) -> Place:
    return meeting.broadcast(place, shape)


@rule_for(OF_FIRST, "repeat")
def _repeat(place: Place, shape: Shape, repeats: Sequence[int]) -> Place:
    dims = zip(repeats, ((),) * (len(shape) - len(place.dims)) + place.dims, strict=True)
    return replace(place, dims=tuple(dim_of(Factor(count), *dim) for count, dim in dims))


@rule_for(OF_FIRST, "slice")
def _slice(
    place: Place, shape: Shape, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Place:
    start = 0 if start is None else start
    if example_value(start) < 0:
        start = torch.sym_max(start + places.size_of(place.dims[dim]), 0)
    return places.sliced(place, dim, start, step, shape[dim])


@rule_for(OF_FIRST, "select")
def _select(place: Place, shape: Shape, dim: int, index: int) -> Place:
    if example_value(index) < 0:
        index = index + places.size_of(place.dims[dim])
    return places.sliced(place, dim, index, 1, 1).with_dim(dim)


def parts(name: str, outputs: Sequence[Tensor], args: Any, kwargs: Any) -> list[Rule] | None:
    """For an operator that cuts a tensor up, each part's rule."""
    if name == "unbind":
        dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
        return [partial(_select, dim=dim, index=index) for index in range(len(outputs))]
    if name not in ("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"):
        return None
    dim, start, rules = args[2] if len(args) > 2 else kwargs.get("dim", 0), 0, []
    for output in outputs:
        rules.append(partial(_slice, dim=dim, start=start))
        start = start + output.size(dim)
    return list(rules)


@rule_for(OF_FIRST, "flip")
def _flip(place: Place, shape: Shape, dims: Sequence[int]) -> Place:
    for index in dims:
        for factor in place.dims[index]:
            if factor.axis == places.JOINED:
                raise LostError
            if factor.axis is not None:
                last = place.starts[factor.axis] + factor.stride * (factor.size - 1)
                place = place.with_line(factor.axis, place.lines[factor.axis], last)
        flipped = tuple(factor._replace(stride=-factor.stride) for factor in place.dims[index])
        place = place.with_dim(index, flipped)
    return place


@rule_for(OF_FIRST, "rot90")
def _rot90(place: Place, shape: Shape, turns: int = 1, dims: Sequence[int] = (0, 1)) -> Place:
    for _ in range(turns % 4):
        place = _transpose(_flip(place, shape, dims[1:]), shape, *dims)
    return place


@rule_for(OF_FIRST, "roll")
def _roll(place: Place, shape: Shape, shifts: Sequence[int], dims: Sequence[int] = ()) -> Place:
    if not dims:
        raise LostError
    for shift, index in zip(shifts, dims, strict=True):
        rolled = partial(lines.rolled, shift=shift)
        place = places.along(place, index, shape[index], rolled, DETOUR)
    return place


@rule_for(OF_FIRST, "index_select glu cumsum cumprod")
def _within_pixels(place: Place, shape: Shape, dim: int = -1, *_: Any, **__: Any) -> Place:
    if places.is_placed(place.dims[dim]):
        raise LostError
    return place.with_dim(dim, plain(shape[dim]))


@rule_for(OF_FIRST, "index _unsafe_index")
def _index(place: Place, shape: Shape, indices: Sequence[Tensor | None]) -> Place:
    if indices[-1] is None or indices[-1].dim() != 1 or any(i is not None for i in indices[:-1]):
        raise LostError
    return _within_pixels(place, shape, len(indices) - 1)


@rule_for(OF_FIRST, "channel_shuffle native_channel_shuffle")
def _channel_shuffle(place: Place, shape: Shape, groups: int) -> Place:
    return places.reduced(place, 1, shape[1])


@rule_for(OF_FIRST, "unfold")
def _unfold(place: Place, shape: Shape, dim: int, size: int, step: int) -> Place:
    taps = places.sliced(place, dim, 0, 1, size).dims[dim]
    count = shape[dim % len(place.dims)]
    return replace(place, dims=(*places.sliced(place, dim, 0, step, count).dims, taps))


@rule_for(OF_ALL, "cat")
def _cat(find: Callable[[Tensor], Found], shape: Shape, tensors: Any, dim: int = 0) -> Found:
    operands = [(find(t), t.shape) for t in tensors if t.dim() == len(shape)]
    filled = [operand for operand in operands if example_value(operand[1][dim])]
    return meeting.concatenated(filled or operands, dim % len(shape), shape)


@rule_for(OF_ALL, "stack")
def _stack(find: Callable[[Tensor], Found], shape: Shape, tensors: Any, dim: int = 0) -> Found:
    dim %= len(shape)
    own = (*shape[:dim], 1, *shape[dim + 1 :])
    found = [find(tensor) for tensor in tensors]
    operands = [(places.reshaped(p, own) if isinstance(p, Place) else p, own) for p in found]
    return meeting.concatenated(operands, dim, shape)
