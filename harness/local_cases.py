"""One call of a per-pixel operator."""

import dataclasses
import math

import torch

import daconv
from harness import definition
from harness.cases import Case, arranged
from harness.definition import pair
from harness.settings import forced_family


@dataclasses.dataclass(frozen=True, repr=False)
class LinearCase(Case):
    """An operator that is linear in each argument."""

    def draw(self, shapes, margin):
        """`shapes` has the shape, layout, dtype and scale of each tensor."""
        source = {
            "generator": torch.Generator(self.device).manual_seed(self.seed),
            "device": self.device,
            "dtype": self.wide,
        }
        tensors = {}
        for name, (shape, layout, dtype, scale) in shapes.items():
            values = (
                torch.randint(-1, 2, shape, **source)
                if self.whole
                else torch.randn(shape, **source) * scale
            )
            image = values.flatten(1, 2) if len(shape) == 5 else values
            tensors[name] = arranged(image.to(dtype), layout, self.offset, margin).view(shape)
        return tensors

    @property
    def wide(self):
        return torch.promote_types(self.dtype, torch.float32)

    def values_and_squares(self, tensors):
        """As differential.values_and_squares."""
        wide = {name: tensor.detach().double() for name, tensor in tensors.items()}
        squared = {name: tensor.square() for name, tensor in wide.items()}
        return self.step(wide, self.defined), self.step(squared, self.defined)


@dataclasses.dataclass(frozen=True, repr=False)
class LocalCase(LinearCase):
    """local_filter2d, with "taps" for filters, or as op="dot" local_dot2d with "input" for key."""

    op: str = "filter"
    padding: int | tuple | str = "same"
    upsample: int = 1
    padding_mode: str = "zeros"
    wide_table: bool = False  # float32 filters beside 16 bits

    @property
    def weight_shape(self):
        return (self.shape[1], 1, *pair(self.kernel))

    @property
    def image_shape(self):
        return (*self.shape[:2], *(size * self.upsample for size in self.window.out))

    @property
    def table_shape(self):
        return (self.shape[0], self.groups, math.prod(pair(self.kernel)), *self.image_shape[2:])

    @property
    def output_shape(self):
        return self.image_shape if self.op == "filter" else self.table_shape

    @property
    def table_dtype(self):
        return self.wide if self.wide_table and self.op == "filter" else self.dtype

    def term_count(self, name):
        sums_channels = name == ("taps" if self.op == "filter" else "output")
        return (
            self.shape[1] // self.groups
            if sums_channels
            else self.table_shape[2] * self.upsample**2
        )

    def served_by(self):
        input = torch.empty((), dtype=self.dtype, device=self.device).expand(self.shape)
        table = input.new_empty((), dtype=self.table_dtype).expand(self.table_shape)
        left, right, top, bottom = self.window.padding
        window = (
            *pair(self.kernel),
            *pair(self.stride),
            *pair(self.dilation),
            top,
            left,
            bottom,
            right,
            0,
        )
        with forced_family(self.family):
            return torch.ops.daconv.local_family(input, table, window, self.upsample)

    def tensors(self, margin=256):
        image = (self.image_shape, self.grad_layout or self.layout, self.dtype, 1)
        table = (self.table_shape, self.table_layout, self.table_dtype, 1)
        names = ("grad_output", "taps") if self.op == "filter" else ("query", "grad_output")
        input = (self.shape, self.layout, self.dtype, 1)
        return self.draw({"input": input, names[0]: image, names[1]: table}, margin)

    def call(self, tensors, local_filter, local_dot):
        window = (self.kernel, self.stride, self.padding, self.dilation)
        options = {"upsample": self.upsample, "padding_mode": self.padding_mode}
        if self.op == "filter":
            return local_filter(tensors["input"], tensors["taps"], *window, **options)
        return local_dot(tensors["query"], tensors["input"], *window, groups=self.groups, **options)

    def forward(self, tensors):
        return self.call(tensors, daconv.local_filter2d, daconv.local_dot2d)

    def defined(self, tensors):
        return self.call(tensors, definition.local_filter, definition.local_dot)


@dataclasses.dataclass(frozen=True, repr=False)
class TransposedCase(LinearCase):
    """The adjoint of the weighted convolution that the other fields describe, so `shape` is that of
    its output, and `out_channels` counts its input's."""

    op: str = "transposed"
    dropped: tuple = (0, 0)  # last rows and columns of windows that output_padding stands in for

    @property
    def input_shape(self):
        size = (out - less for out, less in zip(self.window.out, self.dropped, strict=True))
        return (self.shape[0], self.out_channels, *size)

    @property
    def output_shape(self):
        return self.shape

    @property
    def output_padding(self):
        window = self.window
        axes = zip(
            self.shape[2:],
            self.input_shape[2:],
            window.stride,
            window.spans,
            pair(self.padding),
            strict=True,
        )
        return tuple(
            size + 2 * pad - (count - 1) * step - span for size, count, step, span, pad in axes
        )

    def term_count(self, name):
        if name in ("weight", "bias"):
            return self.shape[0] * math.prod(self.shape[2:])
        return (
            math.prod(self.weight_shape)
            if name == "taps"
            else max(self.shape[1], self.out_channels) * math.prod(pair(self.kernel))
        )

    def tensors(self, margin=256):
        batch, _, *size = self.input_shape
        shapes = {
            "input": (self.input_shape, self.layout, self.dtype, 1),
            "grad_output": (self.shape, self.grad_layout or self.layout, self.dtype, 1),
            "weight": (
                self.weight_shape,
                self.weight_layout,
                self.dtype,
                math.prod(self.weight_shape[1:]) ** -0.5,
            ),
            "taps": ((batch, math.prod(pair(self.kernel)), *size), self.table_layout, self.wide, 1),
        }
        if self.bias:
            shapes["bias"] = (self.shape[1:2], "nchw", self.dtype, 1)
        return self.draw(shapes, margin)

    def call(self, tensors, function):
        arguments = (tensors.get(name) for name in ("input", "taps", "weight", "bias"))
        return function(
            *arguments, self.stride, self.padding, self.output_padding, self.dilation, self.groups
        )

    def forward(self, tensors):
        return self.call(tensors, daconv.weighted_conv_transpose2d)

    def defined(self, tensors):
        return self.call(tensors, definition.weighted_conv_transpose)
