"""Where the entries along one axis of a feature map lie in the depth map.

A line is a recipe, so sizes may be symbolic, and nothing is computed for maps that no converted
layer reads. Its table has shape (1, size), or (samples, size) where the samples differ. Pixel i of
the depth map spans i to i + 1 there, and padding is NaN.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from daconv._ops.torch_private import example_value


@dataclass(frozen=True, eq=False, repr=False)
class Line:
    size: int
    pitch: float  # about how many of the image's pixels lie between two entries
    rule: Callable[..., Tensor]  # of (index, *the parents' tables, *numbers)
    parents: tuple["Line", ...] = ()
    numbers: tuple[Any, ...] = ()
    stepped: bool = False  # neighbours may share a position, as after nearest upsampling
    bare: "Line | None" = None  # the same with its padding continued straight on

    @property
    def is_regular(self) -> bool:
        return self.rule is _regular

    @property
    def key(self) -> object:
        """Equal keys mean equal positions."""
        return tuple(map(str, self.numbers)) if self.is_regular else self


class Tables:
    """Works out each line's table once."""

    def __init__(self, device: torch.device, sizes: Callable[[Any], Any] = lambda n: n) -> None:
        self.device, self.sizes = device, sizes  # every size passes through `sizes`
        self.known: dict[Line, Tensor] = {}

    def __getitem__(self, line: Line) -> Tensor:
        if line not in self.known:
            index = torch.arange(self.sizes(line.size), device=self.device).double()
            parents = [self[parent] for parent in line.parents]
            self.known[line] = line.rule(index, *parents, *self.sizes(line.numbers))
        return self.known[line]


def certainly(condition: Any) -> bool:
    """Adds no guard on symbolic sizes."""
    if not isinstance(condition, torch.SymBool):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

    return statically_known_true(condition)


def _remainder(index: Tensor, size: int) -> Tensor:
    return index - index // size * size  # ONNX export has no % for a symbolic size


def _regular(index: Tensor, halves: int, step: int, image: int, depth: int) -> Tensor:
    """`halves` is where it starts, in halves of the image's pixels."""
    return ((index * (2 * step) + (halves + 1)) * depth / (2 * image))[None]


def _at(table: Tensor, index: Tensor) -> Tensor:
    """Interpolates between entries, and goes straight on past the ends."""
    last = torch.zeros_like(index) + (table.size(1) - 1)
    inside = index.clamp_min(0).minimum(last)
    below = inside.floor()
    low, high = table[:, below.long()], table[:, (-(-inside).floor()).long()]
    slope = (table[:, -1:] - table[:, :1]) / last.clamp_min(1)
    beyond = torch.where(index == inside, 0, slope * (index - inside))
    return low + (high - low) * (inside - below) + beyond


def _moved(index: Tensor, table: Tensor, source: Callable[..., Tensor], *numbers: Any) -> Tensor:
    return _at(table, source(index, *numbers))


def moved(line: Line, size: int, scale: float, source: Callable[..., Tensor], *rest: Any) -> Line:
    """Entry i comes from `source(i, *rest)` of the line, which grows by about `scale` with i."""
    bare = line.bare and moved(line.bare, size, scale, source, *rest)
    return Line(size, line.pitch * scale, _moved, (line,), (source, *rest), line.stepped, bare)


def pixels(image: int, depth: int) -> Line:
    """One axis of an image, whose depth map has `depth` pixels along it."""
    return Line(image, 1.0, _regular, numbers=(0, 1, image, depth))


def _affine(index: Tensor, halves: int, step: int) -> Tensor:
    return (index * (2 * step) + halves) / 2


def _mean(index: Tensor, *tables: Tensor) -> Tensor:
    return sum(tables[1:], tables[0]) / len(tables)


def mean(lines: Sequence[Line]) -> Line:
    first = lines[0]
    if all(line.key == first.key for line in lines):
        return first
    lines = [line.bare or line for line in lines]
    if all(line.is_regular and str(line.numbers[1:]) == str(first.numbers[1:]) for line in lines):
        halves = sum(line.numbers[0] for line in lines)
        if certainly(halves % len(lines) == 0):
            return replace(first, numbers=(halves // len(lines), *first.numbers[1:]))
    return Line(first.size, first.pitch, _mean, tuple(lines), (), any(x.stepped for x in lines))


def _window_mean(
    index: Tensor, table: Tensor, start: int, step: int, taps: int, gap: int
) -> Tensor:
    places = index[:, None] * step + start + torch.arange(taps, device=index.device) * gap
    by_tap: Tensor = _at(table, places.flatten()).unflatten(1, places.shape)
    return by_tap.sum(2) / taps


def windows(line: Line, size: int, start: int, step: int, taps: int = 1, gap: int = 1) -> Line:
    """Entry i is the middle of the entries `start + step * i + gap * tap`."""
    pitch = line.pitch * example_value(step)
    if not certainly(taps == 1):
        line = line.bare or line
        if line.stepped:
            return Line(size, pitch, _window_mean, (line,), (start, step, taps, gap), True)
    halves = 2 * start + gap * (taps - 1)
    if line.is_regular:
        first, stride, *scale = line.numbers
        return Line(size, pitch, _regular, (), (first + halves * stride, stride * step, *scale))
    if all(map(certainly, (halves == 0, step == 1, size == line.size))):
        return line
    return moved(line, size, example_value(step), _affine, halves, step)


def _padded(index: Tensor, table: Tensor, before: int, mode: str) -> Tensor:
    index, last = index.long() - before, table.size(1) - 1
    if mode == "reflect":
        return table[:, last - (last - index.abs()).abs()]
    if mode == "circular":
        return table[:, _remainder(index + last + 1, last + 1)]
    inside = index.clamp(0, last)
    edge = table[:, inside]
    return edge if mode == "replicate" else torch.where(index == inside, edge, math.nan)


def padded(line: Line, size: int, before: int, mode: str) -> Line:
    if certainly(before <= 0) and certainly(size - before <= line.size):
        return windows(line, size, -before, 1)
    bare = windows(line.bare or line, size, -before, 1)
    return Line(size, line.pitch, _padded, (line,), (before, mode), line.stepped, bare)


def _rolled(index: Tensor, shift: int, size: int) -> Tensor:
    return _remainder(index.long() + (-shift) % size, size).double()


def rolled(line: Line, shift: int) -> Line:
    return moved(line, line.size, 1, _rolled, shift, line.size)


def _resized(index: Tensor, old: int, new: int, mode: str, factor: float | None) -> Tensor:
    one = index.new_ones(1)
    ratio = one / factor if factor else one * old / new
    if mode == "area":
        return (index.long() * old // new + ((index.long() + 1) * old - 1) // new).double() / 2
    if mode == "corners":
        return index * (old - 1) / (one * (new - 1)).clamp_min(1)
    if mode == "linear":
        source = (index + 0.5) * ratio - 0.5
    else:  # in float32, as PyTorch picks its pixels
        middle = 0.5 if mode == "nearest-exact" else 0.0
        source = ((index + middle).float() * ratio.float()).floor().double()
    return source.clamp_min(0).minimum(one * (old - 1))


def resized(line: Line, size: int, mode: str, factor: float | None = None) -> Line:
    """`mode` is "nearest", "nearest-exact", "linear", "corners" (aligned) or "area"."""
    if certainly(size == line.size) and factor in (None, 1):
        return line
    scale = example_value(line.size) / example_value(size)
    source = line if mode.startswith("nearest") else line.bare or line  # these copy pixels
    result = moved(source, size, scale, _resized, line.size, size, mode, factor)
    repeats = scale < 1 and mode not in ("linear", "corners")
    return replace(result, stepped=True) if repeats else result


def _spread(index: Tensor, step: int, padding: int, taps: int, gap: int) -> Tensor:
    if gap > 1 or taps < step:
        return (index + padding - gap * (taps - 1) / 2) / step
    place = index.long() + padding
    first, last = (place + (step - 1) * taps) // step - taps + 1, place // step
    return (first + last).double() / 2


def spread(line: Line, size: int, step: int, padding: int, taps: int, gap: int = 1) -> Line:
    """After a transposed convolution: the middle of the entries that reach each new one."""
    if step == 1:
        return windows(line, size, padding, 1, taps, -gap)
    result = moved(line.bare or line, size, 1 / step, _spread, step, padding, taps, gap)
    return replace(result, stepped=True)


def mixed_radix(index: Tensor, start: int, digits: Sequence[tuple[int, int]]) -> Tensor:
    """`digits` are (size, stride), outermost first."""
    rest = index.long()
    total = torch.zeros_like(rest) + start
    for size, stride in reversed(digits[1:]):
        total, rest = total + _remainder(rest, size) * stride, rest // size
    return (total + rest * digits[0][1] if digits else total).to(index.dtype)


def _stacked(index: Tensor, *rest: Any) -> Tensor:
    *tables, counts = rest
    return torch.cat([t.expand(n, -1) for t, n in zip(tables, counts, strict=True)])


def stacked(lines: Sequence[Line], counts: Sequence[int]) -> Line:
    """For a batch in which `counts[k]` samples have `lines[k]`."""
    first, stepped = lines[0], any(line.stepped for line in lines)
    if first.is_regular and all(line.key == first.key for line in lines):
        return first
    is_padded = any(line.bare for line in lines)
    bare = stacked([line.bare or line for line in lines], counts) if is_padded else None
    return Line(first.size, first.pitch, _stacked, tuple(lines), (counts,), stepped, bare)


def _chained(index: Tensor, *tables: Tensor) -> Tensor:
    return torch.cat(tables, 1)


def chained(lines: Sequence[Line]) -> Line:
    return Line(sum(line.size for line in lines), 1.0, _chained, tuple(lines))


def _of_samples(index: Tensor, table: Tensor, start: int, step: int, count: int) -> Tensor:
    if certainly(table.size(0) == 1):
        return table
    return table[start + step * torch.arange(count, device=index.device)]


def of_samples(line: Line, start: int, step: int, count: int) -> Line:
    """The line for some samples of its batch."""
    if line.is_regular:
        return line
    bare = line.bare and of_samples(line.bare, start, step, count)
    return replace(line, rule=_of_samples, parents=(line,), numbers=(start, step, count), bare=bare)
