"""Notices depth whose unit does not suit alpha, such as millimetres stored as floats."""

import warnings

import torch
from torch import Tensor

from daconv._plain import known_or_nan
from daconv._precision import rounded, table_dtype

COLLAPSED_EXPONENT = 3.0  # exp(-3) is a weight of 0.05
EDGE_SHARE = 0.2
LARGEST_PLAUSIBLE_EXPONENT = 500.0  # 60 m at the default alpha


def _can_read_back(depth: Tensor) -> bool:
    tracers = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)
    return not (
        depth.is_meta
        or isinstance(depth, torch._subclasses.FakeTensor)
        or any(torch._C._get_dispatch_mode(key) for key in tracers)
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or (depth.is_cuda and torch.cuda.is_current_stream_capturing())
    )


@torch.no_grad()
def _has_collapsed(depth: Tensor, alpha: float | Tensor, missing: float | None) -> bool:
    """Whether most adjacent pixels that differ at all get next to no weight."""
    depth = known_or_nan(depth.to(table_dtype(depth.dtype)), rounded(missing, depth.dtype))
    alpha = alpha.reshape(()) if isinstance(alpha, Tensor) else alpha
    gaps = torch.cat([depth.diff(dim=axis).flatten() for axis in (-2, -1)]).abs_()
    differing = (gaps > 0).sum()
    collapsed = 2 * (gaps * alpha > COLLAPSED_EXPONENT).sum() > differing
    # Flat surfaces differ only at their edges, which are meant to get no weight.
    only_edges = differing < EDGE_SHARE * (gaps >= 0).sum()
    plausible_unit = depth.abs().nanmean() * alpha < LARGEST_PLAUSIBLE_EXPONENT
    return bool(collapsed & ~(only_edges & plausible_unit))


class UnitsCheck:
    """Looks at the first depth that it can read, and warns if the weights have collapsed."""

    def __init__(self, pending: bool = True) -> None:
        self.pending = pending

    def __call__(self, depth: Tensor, alpha: float | Tensor, missing: float | None) -> None:
        if torch.compiler.is_compiling() or not self.pending:
            return
        if not _can_read_back(depth) or depth.numel() == 0:
            return
        self.pending = False
        if _has_collapsed(depth, alpha, missing):
            warnings.warn(
                "daconv: the depth weights have collapsed: most neighbours whose depths differ "
                "get a weight below 0.05, so the layer sees little but its centre pixel. alpha is "
                "per unit of depth, and the default suits indoor scenes in metres. If depth is in "
                "millimetres, divide it by 1000. If zeros are holes, pass missing=0. Otherwise "
                "lower alpha.",
                stacklevel=2,
            )
