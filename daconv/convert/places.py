"""Where each element of a tensor lies in the depth map, and how that changes with its shape.

Each dimension is a product of factors, as a reshape sees it. A step along a factor is `stride`
entries along one of three lines: samples, rows or columns. So tokens and windows need no rules of
their own. Decisions go by a symbolic size's example value, and add no guards.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from daconv._ops.torch_private import example_value
from daconv.convert import lines
from daconv.convert.lines import Line

SAMPLES, ROWS, COLUMNS = AXES = range(3)
JOINED = 3  # stands for an axis in a factor made by concatenation, as of a class token and patches


class LostError(Exception):
    """The positions cannot be followed through this operation."""


class Lost(NamedTuple):
    """In place of a `Place`, for a tensor that comes from the image in an unknown way."""

    cause: str
    field: float

    @property
    def key(self) -> object:
        return self


class Factor(NamedTuple):
    size: int
    axis: int | None = None  # none for channels and the like
    stride: int = 0
    pieces: tuple[tuple[int, "Place | None", "Dim"], ...] = ()  # (size, place, its dimension)


Dim = tuple[Factor, ...]  # outermost first, and none of size 1


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    dims: tuple[Dim, ...]
    lines: tuple[Line, ...]
    starts: tuple[int, ...] = (0, 0, 0)
    field: float = 2.0  # height plus width of what an element sees, in the image's pixels

    @property
    def key(self) -> object:
        """Equal keys mean equal positions."""
        return str((self.dims, self.starts)), *(line.key for line in self.lines)

    def with_dim(self, index: int, *dims: Dim) -> "Place":
        return replace(self, dims=_with(self.dims, index, *dims))

    def with_line(self, axis: int, line: Line, start: int = 0) -> "Place":
        starts = _with(self.starts, axis, start)
        return replace(self, lines=_with(self.lines, axis, line), starts=starts)

    def widened(self, pixels: float) -> "Place":
        return replace(self, field=self.field + pixels)

    def count(self, axis: int) -> int:
        return sum(factor.axis == axis for dim in self.dims for factor in dim)


def _with(items: tuple[Any, ...], index: int, *new: Any) -> tuple[Any, ...]:
    index %= len(items)
    return (*items[:index], *new, *items[index + 1 :])


def dim_of(*factors: Factor) -> Dim:
    """The simplest form of a product."""
    dim: list[Factor] = []
    for factor in factors:
        if example_value(factor.size) == 1:
            continue
        continues = dim and dim[-1].axis == factor.axis != JOINED
        if continues and example_value(dim[-1].stride - factor.stride * factor.size) == 0:
            factor = factor._replace(size=dim.pop().size * factor.size)
        dim.append(factor)
    return tuple(dim)


def plain(size: int) -> Dim:
    """A dimension along which the position stays the same."""
    return dim_of(Factor(size))


def size_of(dim: Dim) -> int:
    return math.prod(factor.size for factor in dim)


def is_placed(dim: Dim) -> bool:
    return any(factor.axis is not None for factor in dim)


def is_spatial(dim: Dim) -> bool:
    return any(factor.axis not in (None, SAMPLES) for factor in dim)


def signature(dim: Dim) -> tuple[Any, ...]:
    """Equal for dimensions that walk their lines alike."""
    if not is_placed(dim):
        return ()
    return tuple((example_value(f.size), f.axis, example_value(f.stride)) for f in dim)


def reshaped(place: Place, shape: Sequence[int]) -> Place:
    if any(example_value(size) == 0 for size in shape):
        raise LostError
    waiting = list(reversed(dim_of(*(factor for dim in place.dims for factor in dim))))
    dims = []
    for size in shape:
        factors = []
        while (wanted := example_value(size)) > 1:
            factor = waiting.pop()
            held = example_value(factor.size)
            if held > wanted and held % wanted == 0 and factor.axis != JOINED:
                waiting.append(inner := factor._replace(size=factor.size // size))
                factor = Factor(size, factor.axis, factor.stride * inner.size)
            elif wanted % held:
                raise LostError
            factors.append(factor._replace(size=size) if held == wanted else factor)
            size = size // factor.size
        dims.append(dim_of(*factors))
    return replace(place, dims=tuple(dims))


def sliced(place: Place, index: int, start: int, step: int, size: int) -> Place:
    dim = place.dims[index]
    if not is_placed(dim):
        return place.with_dim(index, plain(size))
    outer, *inner = dim
    if outer.axis == JOINED:
        return _piece(place, index, start, step, size)
    block = size_of(tuple(inner))
    if inner and (step != 1 or example_value(start % block + size % block)):
        raise LostError
    if outer.axis is not None:
        first = place.starts[outer.axis] + outer.stride * (start // block)
        place = place.with_line(outer.axis, place.lines[outer.axis], first)
    outer = Factor(size // block, outer.axis, outer.stride * step)
    return place.with_dim(index, dim_of(outer, *inner))


def _piece(place: Place, index: int, start: int, step: int, size: int) -> Place:
    (joined, *inner), last = place.dims[index], step * (size - 1)
    if step == 1 and example_value(size) == example_value(size_of(place.dims[index])):
        return place
    for length, piece, dim in joined.pieces:
        if piece and not inner and 0 <= example_value(start) <= example_value(length - last - 1):
            for axis in {factor.axis for factor in dim} - {None, JOINED}:
                assert axis is not None
                place = place.with_line(axis, piece.lines[axis], piece.starts[axis])
            return sliced(place.with_dim(index, dim), index, start, step, size)
        start = start - length
    raise LostError


def reduced(place: Place, index: int, size: int = 1) -> Place:
    """Each of `size` new entries sees the whole dimension."""
    for factor in place.dims[index]:
        if factor.axis in (SAMPLES, JOINED):
            raise LostError
        if factor.axis is not None:
            line, start = place.lines[factor.axis], place.starts[factor.axis]
            middles = lines.windows(line, line.size, 0, 1, factor.size, factor.stride)
            reach = example_value(factor.stride * (factor.size - 1))
            place = place.with_line(factor.axis, middles, start).widened(abs(reach * line.pitch))
    return place.with_dim(index, plain(size))


def line_along(place: Place, index: int) -> tuple[int, Line] | None:
    """The axis that a dimension alone walks, and the positions of its entries."""
    dim = place.dims[index]
    axes = {factor.axis for factor in dim if factor.axis is not None}
    if not dim:  # a single row or column
        usual = (COLUMNS, ROWS) if index in (-1, len(place.dims) - 1) else (ROWS, COLUMNS)
        free = [axis for axis in usual if not place.count(axis) and not place.count(JOINED)]
        axes = set(free[:1])
    if not axes:
        return None
    axis = axes.pop()
    if axes or axis not in (ROWS, COLUMNS) or place.count(axis) != sum(f.axis == axis for f in dim):
        raise LostError
    line, start = place.lines[axis], place.starts[axis]
    if len(dim) <= 1:
        return axis, lines.windows(line, size_of(dim), start, dim[0].stride if dim else 1)
    digits = [(factor.size, factor.stride) for factor in dim]
    scale = example_value(sum((n - 1) * s for n, s in digits)) / example_value(size_of(dim))
    line = lines.moved(line, size_of(dim), scale, lines.mixed_radix, start, digits)
    return axis, replace(line, stepped=True)


def along(
    place: Place, index: int, size: int, change: Callable[[Line], Line], reach: float
) -> Place:
    """Changes one dimension's line. Each new entry sees `reach` more of the old ones."""
    found = line_along(place, index)
    if found is None:
        return place.with_dim(index, plain(size))
    axis, line = found
    place = place.with_line(axis, change(line)).widened(abs(line.pitch) * reach)
    return place.with_dim(index, dim_of(Factor(size, axis, 1)))


def slid(place: Place, index: int, size: int, taps: int, step: int, before: int, gap: int) -> Place:
    """After a convolution or pooling along one dimension."""
    reach = gap * (taps - 1)
    is_centred = lines.certainly(step == 1) and lines.certainly(reach == 2 * before)
    if is_centred and example_value(size) == example_value(size_of(place.dims[index])):
        if lines.certainly(taps == 1):
            return place
        inner = place.dims[index][-1:]
        if inner and inner[0].axis in (ROWS, COLUMNS) and place.count(inner[0].axis) > 1:
            # Inside windows, where the line cannot change, but need not.
            pitch = place.lines[inner[0].axis].pitch * example_value(inner[0].stride)
            return place.widened(abs(pitch) * example_value(reach))

    def change(line: Line) -> Line:
        return lines.windows(line, size, -before, step, taps, gap)

    return along(place, index, size, change, example_value(reach))


def padded(place: Place, index: int, size: int, before: int, mode: str = "constant") -> Place:
    if lines.certainly(before == 0) and lines.certainly(size == size_of(place.dims[index])):
        return place
    return along(place, index, size, lambda line: lines.padded(line, size, before, mode), 0)
