"""Operators that slide a window, resize or pad."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from daconv._ops.torch_private import example_value
from daconv._ops.window import Window, axes
from daconv.convert import lines, places
from daconv.convert.meeting import DETOUR
from daconv.convert.places import Factor, LostError, Place, dim_of
from daconv.convert.rules.table import OF_FIRST, Shape, each, rule_for


def _slide(place: Place, shape: Shape, taps: Shape, steps: Any, pads: Any, gaps: Any) -> Place:
    count = len(taps)
    options = zip(taps, *(each(option, count) for option in (steps, pads, gaps)), strict=True)
    for index, window in enumerate(options, -count):
        place = places.slid(place, index, shape[index], *window)
    return place


def windowed(place: Place, shape: Shape, window: Window) -> Place:
    """After one of daconv's convolutions or poolings."""
    options = zip(*((a.kernel, a.stride, a.before, a.dilation) for a in axes(window)), strict=True)
    return _slide(places.reduced(place, -3, shape[-3]), shape, *options)


@rule_for(OF_FIRST, "depth_conv_forward conv_forward")
def _own_convolution(place: Place, shape: Shape, *args: Any) -> Place:
    return windowed(place, shape, next(arg for arg in args if isinstance(arg, list)))


@rule_for(OF_FIRST, "local_filter")
def _local_filter(
    place: Place, shape: Shape, _: Tensor, window: Window, factor: int, *__: Any
) -> Place:
    coarse = (*shape[:2], shape[2] // factor, shape[3] // factor)
    return resize(windowed(place, coarse, window), shape, "nearest")


@rule_for(OF_FIRST, "conv_transpose")
def _own_transposed(place: Place, shape: Shape, _: Tensor, weight: Tensor, *rest: Any) -> Place:
    window = rest[1]
    return _convolution(place, shape, weight, None, window[2:4], window[6:8], window[4:6], True)


@rule_for(OF_FIRST, "convolution _convolution")
def _convolution(place: Place, shape: Shape, weight: Tensor, bias: Any, *options: Any) -> Place:
    steps, pads, gaps, transposed = options[:4]
    taps = weight.shape[2:]
    place = places.reduced(place, 1, shape[1])
    if not transposed:
        return _slide(place, shape, taps, steps, pads, gaps)
    windows = zip(*(each(x, len(taps)) for x in (steps, pads, taps, gaps)), strict=True)
    for index, (step, pad, count, gap) in enumerate(windows, 2):
        change = partial(lines.spread, size=shape[index], step=step, padding=pad)
        reach = example_value(gap * (count - 1)) / step
        place = places.along(
            place, index, shape[index], partial(change, taps=count, gap=gap), reach
        )
    return place


@rule_for(OF_FIRST, "deform_conv2d")  # torchvision's, whose offsets are about the usual window
def _deformed(place: Place, shape: Shape, weight: Tensor, *rest: Any) -> Place:
    return _convolution(place, shape, weight, None, rest[3:5], rest[5:7], rest[7:9], False)


@rule_for(OF_FIRST, "max_pool2d_with_indices max_pool2d")
def _max_pool(
    place: Place, shape: Shape, taps: Any, steps: Any = (), pads: Any = 0, gaps: Any = 1, *_: Any
) -> Place:
    return _slide(place, shape, each(taps, 2), steps or taps, pads, gaps)


@rule_for(OF_FIRST, "avg_pool2d")
def _avg_pool(place: Place, shape: Shape, *options: Any) -> Place:
    return _max_pool(place, shape, *options[:3])


@rule_for(OF_FIRST, "avg_pool3d")  # as local response normalisation uses it
def _avg_pool3d(
    place: Place, shape: Shape, taps: Any, steps: Any = (), pads: Any = 0, *_: Any
) -> Place:
    return _slide(place, shape, each(taps, 3), steps or taps, pads, 1)


@rule_for(OF_FIRST, "max_unpool2d")
def _max_unpool(place: Place, shape: Shape, *_: Any) -> Place:
    for index in (-2, -1):
        size, old = shape[index], places.size_of(place.dims[index])
        step = round(example_value(size) / example_value(old))
        change = partial(lines.spread, size=size, step=step, padding=0, taps=step)
        place = places.along(place, index, size, change, DETOUR)
    return place


def resize(place: Place, shape: Shape, mode: str, factors: Sequence[float | None] = ()) -> Place:
    for index, factor in zip((-2, -1), (*factors, None, None), strict=False):
        shrinking = example_value(places.size_of(place.dims[index])) / example_value(shape[index])
        reach = {"area": shrinking - 1, "linear": 1, "corners": 1}.get(mode, 0)
        change = partial(lines.resized, size=shape[index], mode=mode, factor=factor)
        place = places.along(place, index, shape[index], change, max(reach, DETOUR))
    return place


@rule_for(OF_FIRST, "_adaptive_avg_pool2d adaptive_max_pool2d")
def _adaptive_pool(place: Place, shape: Shape, size: Any) -> Place:
    return resize(place, shape, "area")


@rule_for(OF_FIRST, "upsample_nearest2d")
def _nearest(place: Place, shape: Shape, size: Any, *factors: Any) -> Place:
    return resize(place, shape, "nearest", factors)


@rule_for(OF_FIRST, "_upsample_nearest_exact2d")
def _nearest_exact(place: Place, shape: Shape, size: Any, *factors: Any) -> Place:
    return resize(place, shape, "nearest-exact", factors)


@rule_for(OF_FIRST, "upsample_bilinear2d upsample_bicubic2d")
@rule_for(OF_FIRST, "_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def _linear(place: Place, shape: Shape, size: Any, corners: bool, *factors: Any) -> Place:
    return resize(place, shape, "corners" if corners else "linear", factors)


def pad(place: Place, shape: Shape, widths: Sequence[int], *_: Any, mode: str) -> Place:
    for index, before in enumerate(widths[::2], 1):
        place = places.padded(place, -index, shape[-index], before, mode)
    return place


rule_for(OF_FIRST, "constant_pad_nd")(partial(pad, mode="constant"))
rule_for(OF_FIRST, "reflection_pad2d")(partial(pad, mode="reflect"))
rule_for(OF_FIRST, "replication_pad2d")(partial(pad, mode="replicate"))


@rule_for(OF_FIRST, "pixel_shuffle")
def _pixel_shuffle(place: Place, shape: Shape, factor: int) -> Place:
    return resize(places.reduced(place, -3, shape[-3]), shape, "nearest")


@rule_for(OF_FIRST, "pixel_unshuffle")
def _pixel_unshuffle(place: Place, shape: Shape, factor: int) -> Place:
    return _max_pool(places.reduced(place, -3, shape[-3]), shape, factor)


def _count_windows(size: int, taps: int, gap: int, padding: int, step: int) -> int:
    return (size + 2 * padding - gap * (taps - 1) - 1) // step + 1


@rule_for(OF_FIRST, "im2col")
def _im2col(place: Place, shape: Shape, *options: Sequence[int]) -> Place:
    taps: list[Factor] = []
    walks: list[Factor] = []
    for index, (count, gap, width, step) in enumerate(zip(*options, strict=True), -2):
        size = places.size_of(place.dims[index])
        place = places.padded(place, index, size + 2 * width, width)
        taps += places.sliced(place, index, 0, gap, count).dims[index]
        windows = _count_windows(size, count, gap, width, step)
        walks += places.sliced(place, index, 0, step, windows).dims[index]
    return replace(place, dims=(*place.dims[:-3], dim_of(*place.dims[-3], *taps), dim_of(*walks)))


@rule_for(OF_FIRST, "col2im")
def _col2im(place: Place, shape: Shape, size: Shape, *options: Sequence[int]) -> Place:
    """Where it puts the pixels back as `im2col` took them."""
    windows = list(zip(*options, strict=True))
    counts = [_count_windows(n, *window) for n, window in zip(size, windows, strict=True)]
    place = places.reshaped(place, (*shape[:-2], *options[0], *counts))
    dims = []
    for index, (_, gap, width, step) in enumerate(windows, -2):
        parts = ((place.dims[index - 2], gap), (place.dims[index], step))
        kinds = {(f.axis, example_value(f.stride) / n) for dim, n in parts for f in dim}
        if len(kinds) != 1:
            raise LostError
        axis, stride = kinds.pop()
        if axis not in (places.ROWS, places.COLUMNS) or stride % 1:
            raise LostError
        place = place.with_line(axis, place.lines[axis], place.starts[axis] + width * int(stride))
        dims.append(dim_of(Factor(shape[index], axis, int(stride))))
    return replace(place, dims=(*place.dims[:-4], *dims))
