"""Samples depth at the pixels of a layer's input."""

import math

import torch
from torch import Tensor
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._ops.torch_private import has_no_values
from daconv.convert import lines, places
from daconv.convert.lines import Tables, certainly
from daconv.convert.places import JOINED, SAMPLES, LostError, Place
from daconv.convert.views import as_float

TIE = 1e-7  # of a pixel: far above float64's errors, and far below any step between positions

# A CUDA graph reads these at every replay, and nothing tells us when it is gone.
_captured: dict[int, object] = {}


class Grid:
    """The pixels of an (N, C, H, W) or (C, H, W) tensor."""

    def __init__(self, place: Place) -> None:
        place = places.reduced(place, -3).with_dim(-3)
        if len(place.dims) == 2:
            place = place.with_dim(0, (), place.dims[0])
        if place.count(JOINED) or any(dim and not places.is_spatial(dim) for dim in place.dims[1:]):
            raise LostError
        self.place = place
        slices = [self._slice(axis) for axis in places.AXES]
        self.slices = None if None in slices else tuple(slices)
        self.indices: dict[torch.device, tuple[Tensor, ...]] = {}

    def _slice(self, axis: int) -> slice | None:
        """If there is one that takes the positions along this axis."""
        dim, line = self.place.dims[axis], self.place.lines[axis]
        if len(dim) > 1 or any(factor.axis != axis for factor in dim) or not line.is_regular:
            return None
        halves, step, image, depth = line.numbers
        size, stride = (dim[0].size, dim[0].stride * step) if dim else (1, 1)
        if (
            not isinstance(depth + image + halves + self.place.starts[axis] + stride + size, int)
            or depth % image
        ):
            return None
        scale = depth // image
        first = ((halves + 1) * scale - 1) // 2 + self.place.starts[axis] * step * scale
        last = first + (size - 1) * stride * scale
        if not 0 <= first <= last < depth:
            return None
        is_all = axis == SAMPLES and size == depth  # which spares a step
        return slice(None) if is_all else slice(first, last + 1, stride * scale)

    def sample(self, depth: Tensor, tables: Tables | None = None) -> Tensor:
        """From (N, H, W) depth, with NaN for padding and for places outside it."""
        if self.slices is not None:
            return depth[self.slices]
        indices = self.indices.get(depth.device)
        if has_no_values(depth) or depth.is_meta or is_tracing():
            indices = self._indices(depth.shape, tables or Tables(depth.device))
        elif indices is None:
            with torch.inference_mode(False):  # training may follow
                indices = self._indices(depth.shape, tables or Tables(torch.device("cpu")))
                indices = indices if indices[3].any() else indices[:3]
                indices = tuple(index.to(depth.device) for index in indices)
            self.indices[depth.device] = indices
        elif depth.is_cuda and torch.cuda.is_current_stream_capturing():
            _captured[id(indices)] = indices
        samples = as_float(depth)[indices[:3]]
        return samples if len(indices) == 3 else torch.where(indices[3], math.nan, samples)

    def _indices(self, size: torch.Size, tables: Tables) -> tuple[Tensor, ...]:
        """Samples, rows and columns, which broadcast to the grid, and where it is unknown."""
        entries = [self._entries(axis, tables) for axis in places.AXES]
        indices, unknown = [], []
        for entry, line, limit in zip(entries, self.place.lines, size, strict=True):
            table = tables[line]
            at = table[0][entry] if certainly(table.size(0) == 1) else table[entries[0], entry]
            pixel = (at - TIE).floor()  # ties go down
            inside = (pixel >= 0) & (pixel < limit)
            indices.append(torch.where(inside, pixel, 0).long())
            unknown.append(~inside)
        return *indices, unknown[1] | unknown[2]

    def _entries(self, axis: int, tables: Tables) -> Tensor:
        """Each pixel's entry in one line."""
        (dims, starts), device = tables.sizes((self.place.dims, self.place.starts)), tables.device
        total: Tensor = torch.zeros(1, 1, 1, dtype=torch.long, device=device) + starts[axis]
        for index, dim in enumerate(dims):
            if index == axis or any(factor.axis == axis for factor in dim):
                digits = [(f.size, f.stride if f.axis == axis else 0) for f in dim]
                steps = lines.mixed_radix(
                    torch.arange(places.size_of(dim), device=device), 0, digits
                )
                total = total + steps.view([-1 if i == index else 1 for i in range(3)])
        return total
