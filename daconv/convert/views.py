"""Finds the image among a call's arguments, and lays it over the depth map."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from daconv._ops.arguments import check_is_tensor
from daconv._ops.torch_private import example_value
from daconv.convert import lines, meeting
from daconv.convert.places import COLUMNS, ROWS, SAMPLES, Factor, Place, dim_of, plain

Depth = Tensor | Sequence[Tensor]
MOST_CHANNELS = 4  # of an image without a batch


def looks_like_depth(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) > 0 and all(isinstance(v, Tensor) and looks_like_depth(v) for v in value)
    if not isinstance(value, Tensor):
        return False
    return value.dim() in (2, 3) or (value.dim() == 4 and value.size(1) == 1)


def is_pair(value: Any) -> bool:
    if not isinstance(value, (list, tuple)) or len(value) != 2 or not looks_like_depth(value[1]):
        return False
    image, depth = value
    if isinstance(image, Tensor) and isinstance(depth, Tensor) and image.dim() == 3:
        return depth.dim() == 2 or depth.size(0) == 1  # and not a second colour image
    return True


def _as_batch(depth: Tensor) -> Tensor:
    check_is_tensor("depth", depth)
    if not looks_like_depth(depth):
        raise ValueError(
            "daconv: depth must have shape (N, 1, H, W), (N, H, W) or (H, W), "
            f"not {tuple(depth.shape)}"
        )
    rank = depth.dim()
    return depth.select(1, 0) if rank == 4 else depth if rank == 3 else depth[None]


def as_float(depth: Tensor) -> Tensor:
    return depth if depth.is_floating_point() else depth.float()


def as_one_batch(depth: Depth) -> Tensor:
    """(N, H, W). The maps of a list share its top left corner."""
    if not isinstance(depth, (list, tuple)) or not depth:
        return _as_batch(depth)  # type: ignore[arg-type]
    maps = [as_float(_as_batch(one)) for one in depth]
    height: Any = 0
    width: Any = 0
    for one in maps:
        height, width = torch.sym_max(height, one.size(1)), torch.sym_max(width, one.size(2))
    gaps = [(0, width - one.size(2), 0, height - one.size(1)) for one in maps]
    return torch.cat([F.pad(m, gap, value=math.nan) for m, gap in zip(maps, gaps, strict=True)])


def leaves(value: Any) -> list[Any]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    if is_dataclass(value):
        return leaves(getattr(value, "__dict__", ()))
    if isinstance(inner := getattr(value, "tensors", None), Tensor):  # as detectors batch images
        return [inner]
    return [value]


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def image_in(arguments: Any, depth: Depth) -> Tensor | None:
    """The first tensor that could be the image. Tokens, masks and labels come last."""
    own = leaves(depth)

    def doubts(tensor: Tensor) -> tuple[bool, ...]:
        is_depth = any(tensor is one for one in own)
        is_tokens = tensor.dim() == 3 and example_value(tensor.size(0)) > MOST_CHANNELS
        return is_depth, tensor.dtype in (torch.bool, torch.int64), is_tokens

    return min((t for t in tensors_in(arguments) if t.dim() >= 3), key=doubts, default=None)


def starting_places(arguments: Any, depth: Depth) -> list[tuple[Tensor, Place]]:
    """The places of the image, or of a list's images, and of depth, which the model may take."""
    sizes = [_as_batch(one).shape for one in leaves(depth)]
    image = image_in(arguments, depth)
    if image is None:
        raise ValueError(
            "daconv: the call has no image to lay depth over: pass a tensor of shape (N, C, H, W) "
            "or (C, H, W), or a list of them"
        )
    count = sum(size[0] for size in sizes)
    samples = lines.pixels(count, count)
    own = _laid_over(leaves(depth), sizes, samples)
    in_list = _list_with(image, arguments)
    if not isinstance(depth, Tensor):
        if in_list is None and image.dim() > 3 and len(sizes) == image.size(0):
            parts = _laid_over([image[:1]] * len(sizes), sizes, samples)
            return [*own, (image, meeting.batched([place for _, place in parts], 0))]
        images = in_list or [image]
    elif in_list and image.dim() == 3 and len(in_list) == count:
        images, sizes = in_list, [torch.Size([1, *sizes[0][1:]])] * len(in_list)
    else:
        images = [image]
    if len(images) != len(sizes):
        raise ValueError(f"daconv: there are {len(sizes)} depth maps for {len(images)} images")
    return own + _laid_over(images, sizes, samples)


def _list_with(image: Tensor, arguments: Any) -> Sequence[Tensor] | None:
    """The list or tuple, among the arguments, that the image begins."""
    args, kwargs = arguments
    lists = (value for value in (*args, *kwargs.values()) if isinstance(value, (list, tuple)))
    return next((value for value in lists if value and value[0] is image), None)


def _laid_over(
    images: Sequence[Tensor], sizes: Sequence[torch.Size], samples: lines.Line
) -> list[tuple[Tensor, Place]]:
    found, first = [], 0
    for image, size in zip(images, sizes, strict=False):
        found.append((image, _place(image.shape, size).with_line(SAMPLES, samples, first)))
        first = first + size[0]
    return found


def _same_view(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether the coarser size is the finer one, scaled and rounded."""
    (a, b), (c, d) = map(example_value, first), map(example_value, second)
    return abs(a * d - b * c) <= max(a, b, c, d)


def _place(shape: torch.Size, depth: torch.Size) -> Place:
    is_last = len(shape) == 4 and not _same_view(shape[2:], depth[1:])  # channels may come last
    is_last = is_last and list(map(example_value, shape[1:3])) == list(
        map(example_value, depth[1:])
    )
    *batch, height, width = shape[:3] if is_last else shape
    has_channels = not is_last and len(batch) > (example_value(depth[0]) != 1)
    channels = [plain(batch.pop())] if has_channels else []
    if example_value(math.prod(batch)) != example_value(depth[0]):
        raise ValueError(
            f"daconv: depth of shape {tuple(depth)} has another batch size than the image, of "
            f"shape {tuple(shape)}"
        )
    if not _same_view((height, width), depth[1:]):
        raise ValueError(
            f"daconv: depth of shape {tuple(depth)} has another aspect ratio than the image, of "
            f"shape {tuple(shape)}. They must show the same view: crop, turn and pad both alike."
        )
    strides = [math.prod(batch[index + 1 :]) for index in range(len(batch))]
    dims = [dim_of(Factor(n, SAMPLES, stride)) for n, stride in zip(batch, strides, strict=True)]
    dims += [*channels, dim_of(Factor(height, ROWS, 1)), dim_of(Factor(width, COLUMNS, 1))]
    sizes = (depth[0], depth[0]), (height, depth[1]), (width, depth[2])
    rest = [plain(shape[3])] if is_last else []
    return Place((*dims, *rest), tuple(lines.pixels(*size) for size in sizes))
