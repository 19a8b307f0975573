"""Looks at the first depth maps that a layer gets, for mistakes that would otherwise be silent."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._ops.precision import rounded, table_dtype
from daconv._ops.torch_private import has_no_values
from daconv._ops.unfolding import known_or_nan

MOST_LOOKS = 8
COLLAPSED_EXPONENT = 3.0  # exp(-3) is a weight of 0.05
DIMMED_EXPONENT = 0.4
FARTHEST_EXPONENT = 250.0  # a mean depth of 30 m at the default alpha
FARTHEST_FLAT_EXPONENT = 500.0
EDGE_SHARE = 1 / 5
HOLE_SHARE = 1 / 6
NEGATIVE_SHARE = 1 / 4
BACKGROUND = 1e9


class _Check:
    """Looks at each eager call's depth until it has seen some that varies."""

    def __init__(self, pending: bool = True) -> None:
        self.pending, self.looks = pending, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()  # so that pickles name nothing private; the layer makes a new check

    def __deepcopy__(self, memo: Any) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self))
        return twin

    def _can_look(self, depth: Tensor) -> bool:
        if torch.compiler.is_compiling() or not self.pending or is_tracing():
            return False
        if depth.is_meta or has_no_values(depth) or depth.numel() == 0:
            return False
        return not (depth.is_cuda and torch.cuda.is_current_stream_capturing())

    def _count_look(self, varied: bool) -> None:
        self.looks += 1
        self.pending = not varied and self.looks < MOST_LOOKS


def _known(depth: Tensor, missing: float | None) -> Tensor:
    missing = rounded(missing, depth.dtype)
    return known_or_nan(depth.detach().to(table_dtype(depth.dtype)), missing)


def _gaps(depth: Tensor) -> Tensor:
    return torch.cat([depth.diff(dim=axis).flatten() for axis in (-2, -1)]).abs_()


def _has_collapsed(depth: Tensor, alpha: float | Tensor) -> Tensor:
    """Judged on adjacent pixels that differ, since sensors repeat values."""
    gaps = _gaps(depth)
    differing, reach = (gaps > 0).sum(), depth.abs().nanmean() * alpha
    collapsed, dimmed = (
        2 * (gaps * alpha > exponent).sum() > differing
        for exponent in (COLLAPSED_EXPONENT, DIMMED_EXPONENT)
    )
    # Flat surfaces differ only at their edges, which are meant to get no weight.
    only_edges = differing < EDGE_SHARE * (gaps >= 0).sum()
    plausible = only_edges & (reach < FARTHEST_FLAT_EXPONENT)
    # Centimetres dim a smooth surface without quite cutting it off.
    return (collapsed | (dimmed & (reach > FARTHEST_EXPONENT))) & ~plausible


class UnitsCheck(_Check):
    """Warns of depth whose unit does not suit alpha, and of holes that count as distances."""

    def __call__(self, depth: Tensor, alpha: float | Tensor, missing: float | None) -> None:
        if not self._can_look(depth):
            return
        depth = _known(depth, missing)
        alpha = alpha.detach().reshape(()) if isinstance(alpha, Tensor) else alpha
        holes = ((depth == 0) | (depth >= BACKGROUND)) & (missing is None)
        findings = (
            (_gaps(depth) > 0).any(),
            _has_collapsed(depth.masked_fill(holes, torch.nan), alpha),
            (holes.sum() > HOLE_SHARE * depth.numel()) & (alpha != 0),
        )
        bits = int(sum(found << place for place, found in enumerate(f.int() for f in findings)))
        varied, collapsed, has_holes = (bool(bits >> place & 1) for place in range(len(findings)))
        self._count_look(varied)
        if collapsed:
            warnings.warn(
                "daconv: the depth weights have collapsed: most neighbours whose depths differ "
                "get little weight, so the layer sees little but its centre pixel. alpha is per "
                "unit of depth, and the default suits indoor scenes in metres. Divide millimetres "
                "by 1000 and centimetres by 100, or lower alpha.",
                stacklevel=2,
            )
        if varied and has_holes:
            warnings.warn(
                "daconv: much of the depth is 0, or 1e9 and above, and that counts as a distance. "
                "If those pixels are holes, pass their value as `missing`, as in missing=0, or set "
                "them to NaN, as daconv.read_depth does.",
                stacklevel=2,
            )


class SignCheck(_Check):
    """Refuses standardised depth, whose negative half the depth bias would take for holes."""

    def __call__(self, depth: Tensor, missing: float | None) -> None:
        if not self._can_look(depth):
            return
        values = _known(depth, None)
        # The most common negative value is a marker of holes.
        counts = values[values < 0].unique(return_counts=True)[1]
        if len(counts) and counts.sum() - counts.max() > NEGATIVE_SHARE * values.isfinite().sum():
            raise ValueError(
                "daconv: over a quarter of this depth is negative, as after standardising it to "
                "mean 0. The depth bias works on ratios of distances, and takes values of 0 and "
                "below for holes. Pass depth as it was measured, in any unit."
            )
        self._count_look(bool((_gaps(_known(depth, missing)) > 0).any()))
