"""The positions where branches meet: in elementwise operations, concatenations and products."""

import math
from collections.abc import Sequence
from dataclasses import replace

from daconv._ops.torch_private import example_value
from daconv.convert import lines, places
from daconv.convert.places import (
    COLUMNS,
    JOINED,
    ROWS,
    SAMPLES,
    Factor,
    Lost,
    LostError,
    Place,
    dim_of,
    is_placed,
    is_spatial,
    plain,
    signature,
)

Found = Place | Lost | None  # none for a tensor that does not come from the image
Operand = tuple[Found, Sequence[int]]  # with its shape

# Attention and the like see no more than their input does, but yield to a shortcut round them.
DETOUR = 1e-3
LOST_DETOUR = 0.5


def broadcast(place: Place, shape: Sequence[int]) -> Place:
    dims = ((),) * (len(shape) - len(place.dims)) + place.dims
    pairs = zip(dims, shape, strict=True)
    return replace(place, dims=tuple(d if is_placed(d) else plain(size) for d, size in pairs))


def met(operands: Sequence[Operand], shape: Sequence[int]) -> Found:
    """The branch with the smallest field gives the position. Gates and statistics, which are
    spread over the others' pixels, have no say."""
    found = [(p, own) for p, own in operands if p is not None]
    known = [broadcast(p, shape) for p, _ in found if isinstance(p, Place)]
    placed = {i - len(shape) for p in known for i, dim in enumerate(p.dims) if is_placed(dim)}
    whole = [
        p for p, own in found if all(-i <= len(own) and example_value(own[i]) != 1 for i in placed)
    ]
    if not whole:
        raise LostError
    least = min(whole, key=lambda p: (p.field, isinstance(p, Lost)))
    if isinstance(least, Lost):
        return least
    rivals = [broadcast(p, shape) for p in whole if isinstance(p, Place)]
    tied = [p for p in rivals if math.isclose(p.field, least.field, abs_tol=DETOUR / 10)]
    return replace(_middle(tied), field=max(p.field for p in rivals))


def alike(first: Place, second: Place, axes: Sequence[int] = places.AXES) -> bool:
    return list(map(signature, first.dims)) == list(map(signature, second.dims)) and all(
        first.lines[axis].key == second.lines[axis].key
        and lines.certainly(first.starts[axis] == second.starts[axis])
        for axis in axes
    )


def _from_its_start(place: Place) -> Place:
    """The same positions, with each line cut to the entries that its one factor walks."""
    for axis in (ROWS, COLUMNS):
        if place.count(axis) <= 1:
            dims = [[f._replace(stride=1) if f.axis == axis else f for f in d] for d in place.dims]
            own = [f for dim in place.dims for f in dim if f.axis == axis] or [Factor(1, axis, 1)]
            line = lines.windows(place.lines[axis], own[0].size, place.starts[axis], own[0].stride)
            place = replace(place.with_line(axis, line), dims=tuple(map(tuple, dims)))
    return place


def _middle(tied: Sequence[Place]) -> Place:
    if all(alike(tied[0], place) for place in tied[1:]):
        return tied[0]
    result, *_ = tied = [_from_its_start(place) for place in tied]
    if not all(alike(result, place, [SAMPLES]) for place in tied):
        raise LostError
    for axis in (ROWS, COLUMNS):
        kinds = {(p.lines[axis].pitch > 0, example_value(p.starts[axis])) for p in tied}
        if len(kinds) > 1:  # as for an image and its mirror
            raise LostError
        middle = lines.mean([place.lines[axis] for place in tied])
        result = result.with_line(axis, middle, result.starts[axis])
    return result


def concatenated(operands: Sequence[Operand], index: int, shape: Sequence[int]) -> Found:
    found = [place for place, _ in operands]
    known = [place for place in found if isinstance(place, Place)]
    if len(found) == 1:
        return found[0]
    if any(is_spatial(place.dims[index]) for place in known):
        return _joined(operands, index, shape[index])
    is_batch = index == 0 and len(shape) == 4
    if not is_batch and not any(is_placed(place.dims[index]) for place in known):
        return met(operands, shape)
    if len(known) < len(found):
        raise LostError
    if all(alike(known[0], place) for place in known):
        return known[0].with_dim(index, dim_of(Factor(len(known)), *known[0].dims[index]))
    return batched(known, index)


def _joined(operands: Sequence[Operand], index: int, size: int) -> Place:
    spatial = [
        p if isinstance(p, Place) and is_spatial(p.dims[index]) else None for p, _ in operands
    ]
    first, *others = (place for place in spatial if place)
    walked = {factor.axis for factor in first.dims[index]}
    for other in others:
        rest = [axis for axis in places.AXES if axis not in walked]
        if not alike(first.with_dim(index, ()), other.with_dim(index, ()), rest):
            raise LostError
    pieces = tuple(
        (own[index], place, place.dims[index] if place else ())
        for place, (_, own) in zip(spatial, operands, strict=True)
    )
    field = max(place.field for place in (first, *others))
    return replace(first.with_dim(index, (Factor(size, JOINED, 0, pieces),)), field=field)


def batched(parts: Sequence[Place], index: int) -> Place:
    """One batch of samples that may each lie differently."""
    parts = [_from_its_start(part) for part in parts]
    rests = [part.with_dim(index, ()) for part in parts]
    samples, walks = [], []
    for part, rest in zip(parts, rests, strict=True):
        (factor, *more) = part.dims[index] or (Factor(1),)
        in_windows = part.count(ROWS) > 1 or part.count(COLUMNS) > 1 or part.count(JOINED)
        if more or in_windows or rest.count(SAMPLES) or not alike(rests[0], rest, []):
            raise LostError
        walks.append((part.starts[SAMPLES], factor.stride, factor.size))
        samples.append(lines.windows(part.lines[SAMPLES], factor.size, *walks[-1][:2]))
    line = lines.chained(samples)
    result = parts[0].with_line(SAMPLES, line)
    for axis in (ROWS, COLUMNS):
        own = [lines.of_samples(p.lines[axis], *walk) for p, walk in zip(parts, walks, strict=True)]
        result = result.with_line(axis, lines.stacked(own, [walk[2] for walk in walks]))
    return result.with_dim(index, dim_of(Factor(line.size, SAMPLES, 1)))


def product(left: Found, right: Found, shape: Sequence[int]) -> Found:
    """A matrix product. In attention, each result stays where its query is."""
    detour = DETOUR if left and right else 0
    for place, kept, summed in ((left, -2, -1), (right, -1, -2)):
        if isinstance(place, Place) and (is_spatial(place.dims[kept]) or not detour):
            return places.reduced(place, summed, shape[summed]).widened(detour)
    if not (isinstance(left, Place) and isinstance(right, Place)) or is_placed(right.dims[-2]):
        raise LostError
    return places.reduced(left, -1, shape[-1]).widened(detour)  # within each pixel
