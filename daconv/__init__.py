"""Depth-aware convolution and pooling for PyTorch."""

from typing import TYPE_CHECKING

from daconv._extension import load_extension

__all__ = [
    "DepthAwareAvgPool2d",
    "DepthAwareConv2d",
    "DepthBias2d",
    "convert",
    "depth_aware_avg_pool2d",
    "depth_aware_conv2d",
    "depth_bias2d",
    "depth_similarity",
    "kernel_family",
    "local_dot2d",
    "local_filter2d",
    "read_depth",
    "use_depth",
    "weighted_conv2d",
    "weighted_conv_transpose2d",
]

try:
    load_extension()
except ImportError as error:
    # Raised at first use instead, so that `python -m daconv doctor` can start.
    _load_error = error
    if not TYPE_CHECKING:

        def __getattr__(name: str) -> object:
            if name in __all__ or name == "_C":
                raise _load_error
            raise AttributeError(f"module 'daconv' has no attribute {name!r}")

else:
    from daconv import _format1  # noqa: F401
    from daconv.convert import convert, use_depth
    from daconv.depth_files import read_depth
    from daconv.functional import (
        depth_aware_avg_pool2d,
        depth_aware_conv2d,
        depth_bias2d,
        depth_similarity,
        kernel_family,
        weighted_conv2d,
    )
    from daconv.modules import DepthAwareAvgPool2d, DepthAwareConv2d, DepthBias2d
    from daconv.per_pixel import local_dot2d, local_filter2d, weighted_conv_transpose2d
