"""The window that the operators take, made from PyTorch's arguments.

It is 11 integers: kernel size, stride, dilation, padding before and padding after, each for rows
and then columns, and ceil_mode.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

Window = Sequence[int]
IntOrPair = int | Sequence[int]

# Which taps a table is normalised over, as Divisor in csrc/params.h.
NO_DIVISOR, IMAGE_AND_PADDING, IMAGE_ONLY = range(3)


class Axis(NamedTuple):
    """How the window slides along the rows or the columns."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def overhang(self) -> int:
        """How far ceil_mode may reach past the padding. No window starts after the image."""
        if not self.ceil_mode:
            return 0
        return min(self.stride - 1, max(self.span - 1 - self.after, -1))

    def padded(self, size: int) -> int:
        return size + self.before + self.after + self.overhang

    def out(self, size: int) -> int:
        return (self.padded(size) - self.span) // self.stride + 1


def axes(window: Window) -> tuple[Axis, Axis]:
    return Axis._make((*window[0:10:2], window[10])), Axis._make((*window[1:10:2], window[10]))


def output_size(window: Window, size: Sequence[int]) -> tuple[int, int]:
    rows, columns = axes(window)
    out = rows.out(size[-2]), columns.out(size[-1])
    if out[0] < 1 or out[1] < 1:
        raise ValueError(
            f"daconv: the kernel spans {rows.span} x {columns.span} pixels, but the padded image "
            f"has only {rows.padded(size[-2])} x {columns.padded(size[-1])}"
        )
    return out


def table_shape(window: Window, size: Sequence[int]) -> tuple[int, int, int, int]:
    """`size` is the shape of a batch of inputs or depth maps."""
    return size[0], window[0] * window[1], *output_size(window, size)


def pair(name: str, value: Any, least: int) -> tuple[int, int]:
    if type(value) is tuple and len(value) == 2:  # as a layer holds it
        first, second = value
        if type(first) is int is type(second) and first >= least <= second:
            return value
    items = value if isinstance(value, (tuple, list)) else (value,)
    if len(items) not in (1, 2):
        raise ValueError(f"daconv: {name} must be one or two integers, not {value!r}")
    try:
        first, second = operator.index(items[0]), operator.index(items[-1])
    except TypeError:
        raise TypeError(f"daconv: {name} must be one or two integers, not {value!r}") from None
    if first < least or second < least:
        raise ValueError(f"daconv: {name} must be at least {least}, not {value!r}")
    return first, second


def conv_window(
    kernel_size: IntOrPair, stride: IntOrPair, padding: IntOrPair | str, dilation: IntOrPair
) -> Window:
    kernel = pair("kernel_size", kernel_size, 1)
    steps = pair("stride", stride, 1)
    gaps = pair("dilation", dilation, 1)
    if not isinstance(padding, str):
        before = after = pair("padding", padding, 0)
    elif padding == "valid":
        before = after = (0, 0)
    elif padding != "same":
        raise ValueError(f"daconv: padding must be 'same', 'valid' or integers, not {padding!r}")
    elif steps != (1, 1):
        raise ValueError(f"daconv: padding='same' needs stride 1, not {stride!r}")
    else:
        rows, columns = gaps[0] * (kernel[0] - 1), gaps[1] * (kernel[1] - 1)
        before = (rows // 2, columns // 2)
        after = (rows - before[0], columns - before[1])
    return kernel + steps + gaps + before + after + (0,)


def pool_window(
    kernel_size: IntOrPair, stride: IntOrPair | None, padding: IntOrPair, ceil_mode: bool
) -> Window:
    kernel = pair("kernel_size", kernel_size, 1)
    default_stride = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    steps = kernel if default_stride else pair("stride", stride, 1)
    pads = pair("padding", padding, 0)
    if pads[0] > kernel[0] // 2 or pads[1] > kernel[1] // 2:
        raise ValueError(
            f"daconv: padding must be at most half of kernel_size {kernel_size!r}, not {padding!r}"
        )
    return (*kernel, *steps, 1, 1, *pads, *pads, 1 if ceil_mode else 0)


def without_padding(window: Window) -> Window:
    return (*window[:6], 0, 0, 0, 0, window[10])
