"""How each of PyTorch's operators moves pixels. One that is not here loses them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from daconv._ops.torch_private import example_value
from daconv._ops.window import Window, axes
from daconv.convert import lines, meeting, places
from daconv.convert.meeting import DETOUR, Found
from daconv.convert.places import Factor, LostError, Place, dim_of, plain

Shape = Sequence[int]
Rule = Callable[..., Any]
OneRule = TypeVar("OneRule", bound=Rule)

# These take (the first argument's place, the first result's shape, *the other arguments).
OF_FIRST: dict[str, Rule] = {}
# These take (a function that finds a tensor's place, the first result's shape, *the arguments).
OF_ALL: dict[str, Rule] = {}
# Their results have the shape of a tensor, and nothing of its content.
BLANK = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("randint_like", "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}


def _rule(table: dict[str, Rule], names: str) -> Callable[[OneRule], OneRule]:
    def register(rule: OneRule) -> OneRule:
        table.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _each(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    return values * count if len(values) == 1 else values


@_rule(
    OF_FIRST,
    """alias detach clone contiguous _to_copy lift_fresh lift_fresh_copy native_dropout bernoulli
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional _batch_norm_with_update _batch_norm_no_update
    cudnn_batch_norm miopen_batch_norm batch_norm_elemt native_layer_norm native_group_norm
    _fused_rms_norm _softmax _safe_softmax _log_softmax _prelu_kernel rrelu_with_noise
    log_sigmoid_forward hardswish hardsigmoid hardtanh hardshrink softshrink softplus leaky_relu
    elu celu gelu silu mish threshold fill zero normal uniform tril triu
    fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams _fused_moving_avg_obs_fq_helper
    _fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine
    quantize_per_tensor quantize_per_channel dequantize depth_bias_forward depth_bias_add""",
)
def _unmoved(place: Place, shape: Shape, *_: Any, **__: Any) -> Place:
    return place


@_rule(OF_ALL, "where masked_fill floor_divide rsub lerp complex polar")
def elementwise(find: Callable[[Tensor], Found], shape: Shape, *args: Any, **kwargs: Any) -> Found:
    tensors = [t for t in (*args, *kwargs.values()) if isinstance(t, Tensor)]
    return meeting.met([(find(t), t.shape) for t in tensors], shape)


@_rule(OF_FIRST, "view _unsafe_view _reshape_alias reshape squeeze unsqueeze view_copy")
def _view(place: Place, shape: Shape, *args: Any) -> Place:
    if args and isinstance(args[0], torch.dtype):
        raise LostError
    if len(shape) == len(place.dims):  # keeps dimensions apart that a reshape would merge
        sizes = zip(map(places.size_of, place.dims), shape, strict=True)
        if all(example_value(old) == example_value(new) for old, new in sizes):
            return place
    return places.reshaped(place, shape)


@_rule(OF_FIRST, "as_strided")
def _as_strided(place: Place, shape: Shape, *_: Any) -> Place:
    """As global pooling restrides its channels-last result."""
    if any(map(places.is_spatial, place.dims)) or len(shape) != len(place.dims):
        raise LostError
    return _view(place, shape)


@_rule(OF_FIRST, "view_as_real")
def _as_real(place: Place, shape: Shape) -> Place:
    return replace(place, dims=(*place.dims, plain(2)))


@_rule(OF_FIRST, "view_as_complex")
def _as_complex(place: Place, shape: Shape) -> Place:
    return places.reduced(place, -1).with_dim(-1)


@_rule(OF_FIRST, "permute")
def _permute(place: Place, shape: Shape, order: Sequence[int]) -> Place:
    return replace(place, dims=tuple(place.dims[index] for index in order))


@_rule(OF_FIRST, "transpose t")
def _transpose(place: Place, shape: Shape, first: int = 0, second: int = -1) -> Place:
    return place.with_dim(first, place.dims[second]).with_dim(second, place.dims[first])


@_rule(OF_FIRST, "expand")
def _expand(place: Place, shape: Shape, *_: Any, **__: Any) -> Place:
    return meeting.broadcast(place, shape)


@_rule(OF_FIRST, "repeat")
def _repeat(place: Place, shape: Shape, repeats: Sequence[int]) -> Place:
    dims = zip(repeats, ((),) * (len(shape) - len(place.dims)) + place.dims, strict=True)
    return replace(place, dims=tuple(dim_of(Factor(count), *dim) for count, dim in dims))


@_rule(OF_FIRST, "slice")
def _slice(
    place: Place, shape: Shape, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Place:
    start = 0 if start is None else start
    if example_value(start) < 0:
        start = torch.sym_max(start + places.size_of(place.dims[dim]), 0)
    return places.sliced(place, dim, start, step, shape[dim])


@_rule(OF_FIRST, "select")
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


@_rule(OF_FIRST, "flip")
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


@_rule(OF_FIRST, "rot90")
def _rot90(place: Place, shape: Shape, turns: int = 1, dims: Sequence[int] = (0, 1)) -> Place:
    for _ in range(turns % 4):
        place = _transpose(_flip(place, shape, dims[1:]), shape, *dims)
    return place


@_rule(OF_FIRST, "roll")
def _roll(place: Place, shape: Shape, shifts: Sequence[int], dims: Sequence[int] = ()) -> Place:
    if not dims:
        raise LostError
    for shift, index in zip(shifts, dims, strict=True):
        rolled = partial(lines.rolled, shift=shift)
        place = places.along(place, index, shape[index], rolled, DETOUR)
    return place


@_rule(OF_FIRST, "index_select glu cumsum cumprod")
def _within_pixels(place: Place, shape: Shape, dim: int = -1, *_: Any, **__: Any) -> Place:
    if places.is_placed(place.dims[dim]):
        raise LostError
    return place.with_dim(dim, plain(shape[dim]))


@_rule(OF_FIRST, "index _unsafe_index")
def _index(place: Place, shape: Shape, indices: Sequence[Tensor | None]) -> Place:
    if indices[-1] is None or indices[-1].dim() != 1 or any(i is not None for i in indices[:-1]):
        raise LostError
    return _within_pixels(place, shape, len(indices) - 1)


@_rule(OF_ALL, "index_put _index_put_impl")
def _index_put(
    find: Any, shape: Shape, tensor: Tensor, indices: Any, values: Tensor, *_: Any
) -> Any:
    if find(values):
        raise LostError
    return find(tensor)


def _reduction(place: Place, shape: Shape, dims: Any = None, *_: Any, **kwargs: Any) -> Place:
    dims = kwargs.get("dim", dims)
    rank = len(place.dims)
    chosen = {index % rank for index in _each(dims, 1)} if dims not in (None, []) else range(rank)
    for index in sorted(chosen, reverse=True):
        place = places.reduced(place, index)
        place = place if len(shape) == rank else place.with_dim(index)
    return place


_rule(OF_FIRST, "sum nansum mean prod amax amin max min argmax argmin any all")(_reduction)
_rule(OF_FIRST, "var std var_mean std_mean logsumexp")(_reduction)


@_rule(OF_FIRST, "linalg_vector_norm norm")
def _norm(place: Place, shape: Shape, order: Any = 2, *args: Any, **kwargs: Any) -> Place:
    return _reduction(place, shape, *args, **kwargs)


def _slide(place: Place, shape: Shape, taps: Shape, steps: Any, pads: Any, gaps: Any) -> Place:
    count = len(taps)
    options = zip(taps, *(_each(option, count) for option in (steps, pads, gaps)), strict=True)
    for index, window in enumerate(options, -count):
        place = places.slid(place, index, shape[index], *window)
    return place


def windowed(place: Place, shape: Shape, window: Window) -> Place:
    """After one of daconv's convolutions or poolings."""
    options = zip(*((a.kernel, a.stride, a.before, a.dilation) for a in axes(window)), strict=True)
    return _slide(places.reduced(place, -3, shape[-3]), shape, *options)


@_rule(OF_FIRST, "depth_conv_forward conv_forward")
def _own_convolution(place: Place, shape: Shape, *args: Any) -> Place:
    return windowed(place, shape, next(arg for arg in args if isinstance(arg, list)))


@_rule(OF_FIRST, "local_filter")
def _local_filter(
    place: Place, shape: Shape, _: Tensor, window: Window, factor: int, *__: Any
) -> Place:
    coarse = (*shape[:2], shape[2] // factor, shape[3] // factor)
    return resize(windowed(place, coarse, window), shape, "nearest")


@_rule(OF_FIRST, "conv_transpose")
def _own_transposed(place: Place, shape: Shape, _: Tensor, weight: Tensor, *rest: Any) -> Place:
    window = rest[1]
    return _convolution(place, shape, weight, None, window[2:4], window[6:8], window[4:6], True)


@_rule(OF_FIRST, "convolution _convolution")
def _convolution(place: Place, shape: Shape, weight: Tensor, bias: Any, *options: Any) -> Place:
    steps, pads, gaps, transposed = options[:4]
    taps = weight.shape[2:]
    place = places.reduced(place, 1, shape[1])
    if not transposed:
        return _slide(place, shape, taps, steps, pads, gaps)
    windows = zip(*(_each(x, len(taps)) for x in (steps, pads, taps, gaps)), strict=True)
    for index, (step, pad, count, gap) in enumerate(windows, 2):
        change = partial(lines.spread, size=shape[index], step=step, padding=pad)
        reach = example_value(gap * (count - 1)) / step
        place = places.along(
            place, index, shape[index], partial(change, taps=count, gap=gap), reach
        )
    return place


@_rule(OF_FIRST, "deform_conv2d")  # torchvision's, whose offsets are about the usual window
def _deformed(place: Place, shape: Shape, weight: Tensor, *rest: Any) -> Place:
    return _convolution(place, shape, weight, None, rest[3:5], rest[5:7], rest[7:9], False)


@_rule(OF_FIRST, "max_pool2d_with_indices max_pool2d")
def _max_pool(
    place: Place, shape: Shape, taps: Any, steps: Any = (), pads: Any = 0, gaps: Any = 1, *_: Any
) -> Place:
    return _slide(place, shape, _each(taps, 2), steps or taps, pads, gaps)


@_rule(OF_FIRST, "avg_pool2d")
def _avg_pool(place: Place, shape: Shape, *options: Any) -> Place:
    return _max_pool(place, shape, *options[:3])


@_rule(OF_FIRST, "avg_pool3d")  # as local response normalisation uses it
def _avg_pool3d(
    place: Place, shape: Shape, taps: Any, steps: Any = (), pads: Any = 0, *_: Any
) -> Place:
    return _slide(place, shape, _each(taps, 3), steps or taps, pads, 1)


@_rule(OF_FIRST, "max_unpool2d")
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


@_rule(OF_FIRST, "_adaptive_avg_pool2d adaptive_max_pool2d")
def _adaptive_pool(place: Place, shape: Shape, size: Any) -> Place:
    return resize(place, shape, "area")


@_rule(OF_FIRST, "upsample_nearest2d")
def _nearest(place: Place, shape: Shape, size: Any, *factors: Any) -> Place:
    return resize(place, shape, "nearest", factors)


@_rule(OF_FIRST, "_upsample_nearest_exact2d")
def _nearest_exact(place: Place, shape: Shape, size: Any, *factors: Any) -> Place:
    return resize(place, shape, "nearest-exact", factors)


@_rule(OF_FIRST, "upsample_bilinear2d upsample_bicubic2d")
@_rule(OF_FIRST, "_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def _linear(place: Place, shape: Shape, size: Any, corners: bool, *factors: Any) -> Place:
    return resize(place, shape, "corners" if corners else "linear", factors)


def pad(place: Place, shape: Shape, widths: Sequence[int], *_: Any, mode: str) -> Place:
    for index, before in enumerate(widths[::2], 1):
        place = places.padded(place, -index, shape[-index], before, mode)
    return place


_rule(OF_FIRST, "constant_pad_nd")(partial(pad, mode="constant"))
_rule(OF_FIRST, "reflection_pad2d")(partial(pad, mode="reflect"))
_rule(OF_FIRST, "replication_pad2d")(partial(pad, mode="replicate"))


@_rule(OF_FIRST, "pixel_shuffle")
def _pixel_shuffle(place: Place, shape: Shape, factor: int) -> Place:
    return resize(places.reduced(place, -3, shape[-3]), shape, "nearest")


@_rule(OF_FIRST, "pixel_unshuffle")
def _pixel_unshuffle(place: Place, shape: Shape, factor: int) -> Place:
    return _max_pool(places.reduced(place, -3, shape[-3]), shape, factor)


@_rule(OF_FIRST, "channel_shuffle native_channel_shuffle")
def _channel_shuffle(place: Place, shape: Shape, groups: int) -> Place:
    return places.reduced(place, 1, shape[1])


@_rule(OF_FIRST, "unfold")
def _unfold(place: Place, shape: Shape, dim: int, size: int, step: int) -> Place:
    taps = places.sliced(place, dim, 0, 1, size).dims[dim]
    count = shape[dim % len(place.dims)]
    return replace(place, dims=(*places.sliced(place, dim, 0, step, count).dims, taps))


def _count_windows(size: int, taps: int, gap: int, padding: int, step: int) -> int:
    return (size + 2 * padding - gap * (taps - 1) - 1) // step + 1


@_rule(OF_FIRST, "im2col")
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


@_rule(OF_FIRST, "col2im")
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


@_rule(OF_ALL, "cat")
def _cat(find: Callable[[Tensor], Found], shape: Shape, tensors: Any, dim: int = 0) -> Found:
    operands = [(find(t), t.shape) for t in tensors if t.dim() == len(shape)]
    filled = [operand for operand in operands if example_value(operand[1][dim])]
    return meeting.concatenated(filled or operands, dim % len(shape), shape)


@_rule(OF_ALL, "stack")
def _stack(find: Callable[[Tensor], Found], shape: Shape, tensors: Any, dim: int = 0) -> Found:
    dim %= len(shape)
    own = (*shape[:dim], 1, *shape[dim + 1 :])
    found = [find(tensor) for tensor in tensors]
    operands = [(places.reshaped(p, own) if isinstance(p, Place) else p, own) for p in found]
    return meeting.concatenated(operands, dim, shape)


@_rule(OF_ALL, "mm bmm")
def _product(find: Callable[[Tensor], Found], shape: Shape, left: Tensor, right: Tensor) -> Found:
    return meeting.product(find(left), find(right), shape)


@_rule(OF_ALL, "addmm baddbmm _addmm_activation")
def _sum_of_product(find: Any, shape: Shape, term: Tensor, *factors: Tensor, **_: Any) -> Found:
    if not any(map(find, factors)):
        return elementwise(find, shape, term)
    return _product(find, shape, *factors)


@_rule(
    OF_FIRST,
    """_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
    _scaled_dot_product_fused_attention_overrideable _scaled_dot_product_attention_math_for_mps
    _native_multi_head_attention _transformer_encoder_layer_fwd""",
)
def _attention(place: Place, shape: Shape, *_: Any, **__: Any) -> Place:
    return places.reduced(place, -1, shape[-1]).widened(DETOUR)


@_rule(OF_ALL, "copy")
def _copy(
    find: Callable[[Tensor], Found], shape: Shape, _: Tensor, source: Tensor, *__: Any
) -> Any:
    found = find(source)
    return meeting.broadcast(found, shape) if isinstance(found, Place) else found
