"""Follows the image through a call, one operator at a time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from daconv._ops import torch_private
from daconv._ops.torch_private import example_value
from daconv.convert import meeting, places, rules
from daconv.convert.attention import outside_fused_attention
from daconv.convert.meeting import Found
from daconv.convert.places import Lost, LostError, Place

# After these, Python may act on values, so the next call may go another way.
_READS = {"_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select"}
_DRAWS = {"rand", "randn", "randint", "randperm", "multinomial", "random"}


class Convolution(NamedTuple):
    """One that has run."""

    input: Found
    shape: torch.Size
    filter_id: int
    window: tuple[tuple[int, ...], ...]  # kernel size, stride, padding, dilation
    output: Found


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


def _examples(sizes: Sequence[int]) -> list[int]:
    return [example_value(size) for size in sizes]


class Follower(torch_private.DispatchMode):
    """Knows the place of every tensor that comes from those given to `put`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found = WeakIdKeyDictionary()
        self.pasted = WeakIdKeyDictionary()  # for a blank batch, the samples written so far
        self.used: set[int] = set()  # the ids of parameters and other tensors from outside
        self.cast_from: dict[int, int] = {}
        self.convolutions: list[Convolution] = []
        self.has_read_values = self.is_paused = False

    @contextlib.contextmanager
    def following(self, model: nn.Module) -> Iterator[None]:
        functions = _Functions(self)
        with functions, outside_fused_attention(functions, model), torch_private.pushed(self):
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def put(self, tensor: Tensor, found: Found) -> None:
        for inner, mapped in torch_private.unwrappings(tensor):
            if mapped is not None and isinstance(found, Place):
                dims = (
                    *found.dims[:mapped],
                    places.plain(inner.size(mapped)),
                    *found.dims[mapped:],
                )
                found = Place(dims, found.lines, found.starts, found.field)
            tensor = inner
        self.found[tensor] = found

    def find(self, tensor: Tensor) -> Found:
        """For a tensor as the model sees it, which torch.func may have wrapped."""
        layers = torch_private.unwrappings(tensor)
        found: Found = self.found.get(layers[-1][0] if layers else tensor)
        for _, mapped in reversed(layers):
            if mapped is not None and isinstance(found, Place):
                is_placed = places.is_placed(found.dims[mapped])
                found = Lost("vmap", found.field) if is_placed else found.with_dim(mapped)
        return found

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            return op(*args, **kwargs)
        if in_steps := torch_private.composite_kernel(op):  # seen under inference_mode
            with torch_private.pushed(self):
                return in_steps(*args, **kwargs)
        result = op(*args, **kwargs)
        name = op.name().split("::")[-1].split(".")[0]
        self._note(name, op, args, kwargs, _tensors(result))
        return result

    def _note(self, name: str, op: Any, args: Any, kwargs: Any, outputs: list[Tensor]) -> None:
        in_place, name = name.endswith("_"), name.rstrip("_")
        self.has_read_values |= name in _READS or (name in _DRAWS and outputs[0].is_cpu)
        inputs = _tensors([args, list(kwargs.values())])
        self.used.update(id(tensor) for tensor in inputs if tensor not in self.found)
        sources = [found for tensor in inputs if (found := self.found.get(tensor))]
        before = self.found.get(inputs[0]) if inputs else None
        if name == "_to_copy":
            self.cast_from[id(outputs[0])] = id(args[0])
        if not outputs or not sources or name in rules.BLANK:
            for output in outputs:
                self.found[output] = None
            return

        is_pointwise = torch.Tag.pointwise in getattr(op, "tags", ())
        rule: Callable[..., Found] | None
        if parts := rules.parts(name, outputs, args, kwargs):
            for output, rule in zip(outputs, parts, strict=True):
                self.found[output] = follow(name, sources, rule, before, output.shape)
            return
        shape, first = outputs[0].shape, (before,)
        if name in rules.OF_FIRST and not (is_pointwise and len(inputs) > 1):
            found = follow(name, sources, rules.OF_FIRST[name], *first, shape, *args[1:], **kwargs)
        else:
            rule = rules.OF_ALL.get(name, rules.elementwise if is_pointwise else None)
            found = follow(name, sources, rule, self.found.get, shape, *args, **kwargs)
        for output in outputs:
            is_alike = output is outputs[0] or _examples(output.shape) == _examples(shape)
            self.found[output] = found if is_alike else None

        if name in ("convolution", "_convolution") and len(shape) == 4 and not args[6]:
            window = tuple((x[0], x[-1]) for x in (args[1].shape[2:], *args[3:6]))
            filter_id = self.cast_from.get(id(args[1]), id(args[1]))
            self.convolutions.append(Convolution(before, args[0].shape, filter_id, window, found))
        elif in_place and name not in rules.OF_FIRST and not is_pointwise:
            self._note_overwriting(outputs[0], before, found)

    def _note_overwriting(self, target: Tensor, old: Found, new: Found) -> None:
        """Brings the other views of the target's memory up to date."""
        is_known = isinstance(old, Place) and isinstance(new, Place)
        if new is None or (is_known and meeting.alike(old, new)):  # type: ignore[arg-type]
            return
        memory = target.untyped_storage()
        for other in list(self.found):
            if other is target or other.layout != torch.strided:
                continue
            if other.untyped_storage() is memory:
                is_blank = self.found[other] is None or other in self.pasted
                paste = self._paste if is_blank else None
                self.found[other] = follow("a write to a slice", [new], paste, new, target, other)

    def _paste(self, place: Place, part: Tensor, canvas: Tensor) -> Place:
        """As when images are padded to a common size in a batch of zeros."""
        missing = canvas.dim() - part.dim()
        offset: Any = part.storage_offset() - canvas.storage_offset()
        is_part = missing >= 0 and _examples(canvas.stride()[missing:]) == _examples(part.stride())
        if not is_part or not canvas.is_contiguous() or not 0 <= offset < canvas.numel():
            raise LostError
        shape = (*[1] * missing, *part.shape)
        place, first_sample = places.reshaped(place, shape), 0
        for index, (size, stride) in enumerate(zip(canvas.shape, canvas.stride(), strict=True)):
            start, offset = offset // stride, offset % stride
            if index == 0 and canvas.dim() == 4:
                first_sample = example_value(start)
            elif index >= canvas.dim() - 2:
                place = places.padded(place, index, size, start)
            elif example_value(size) != example_value(shape[index]):
                place = places.reduced(place, index, size)
        pasted = self.pasted.setdefault(canvas, {})
        if not meeting.alike(pasted.setdefault(first_sample, place), place):
            pasted[-1] = place  # one too many, for good
        parts = [pasted[start] for start in sorted(pasted)]
        if sum(example_value(places.size_of(p.dims[0])) for p in parts) != canvas.size(0):
            raise LostError
        return place if len(parts) == 1 else meeting.batched(parts, 0)


def follow(
    name: str, sources: Sequence[Place | Lost], rule: Any, /, *args: Any, **kw: Any
) -> Found:
    """The rule's result. Its first argument is a place, or a function that finds them."""
    if rule and (isinstance(args[0], Place) or callable(args[0])):
        try:
            found: Found = rule(*args, **kw)
            return found
        except (LostError, torch_private.NoExampleError):
            pass
    earlier = [source.cause for source in sources if isinstance(source, Lost)]
    field = max(source.field for source in sources) + meeting.LOST_DETOUR
    return Lost(earlier[0] if earlier else name, field)


def _interpolated(
    place: Place,
    shape: torch.Size,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Place:
    if mode in ("bilinear", "bicubic"):
        mode = "corners" if align_corners else "linear"
    factors = scale_factor if isinstance(scale_factor, (list, tuple)) else [scale_factor] * 2
    return rules.resize(place, shape, mode, () if recompute_scale_factor else factors)


class _Functions(TorchFunctionMode):
    """For what shows as no operator, or as several that cannot be followed."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = function(*args, **kwargs)
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            self.follower.has_read_values = True
        rule: Any = _interpolated
        if function is F.pad and kwargs.get("mode") in ("reflect", "replicate", "circular"):
            rule, kwargs = rules.pad, {"mode": kwargs["mode"]}
        elif function is not F.interpolate:
            return output
        if output.dim() == 4 and (place := self.follower.find(args[0])):
            name = function.__name__
            found = follow(name, [place], rule, place, output.shape, *args[1:], **kwargs)
            self.follower.put(output, found)
        return output
