"""One call of an operator, described by plain values, and the tensors that it takes."""

import dataclasses
import math

import torch

import daconv
from harness.definition import Window, pair
from harness.settings import forced_family, tf32

FAMILIES = ("stem", "depthwise", "sm90", "sm80", "gather", "band")
DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
DIFFERENTIABLE = {
    "conv": ("input", "weight", "bias", "depth", "alpha"),
    "weighted": ("input", "weight", "bias", "taps"),
    "pool": ("input", "depth", "alpha"),
    "bias": ("input", "weight", "depth"),
    "filter": ("input", "taps"),
    "dot": ("input", "query"),
    "transposed": ("input", "weight", "bias", "taps"),
}
# The axes from outermost to innermost, the elements cut from each end of an axis, and its step.
LAYOUTS = {
    "nchw": ((0, 1, 2, 3), (0, 0, 0, 0), (1, 1, 1, 1)),
    "nhwc": ((0, 2, 3, 1), (0, 0, 0, 0), (1, 1, 1, 1)),
    "transposed": ((1, 0, 3, 2), (0, 0, 0, 0), (1, 1, 1, 1)),
    "cropped_nchw": ((0, 1, 2, 3), (0, 1, 1, 2), (1, 1, 1, 1)),
    "cropped_nhwc": ((0, 2, 3, 1), (0, 0, 1, 1), (1, 1, 1, 1)),
    "split_nhwc": ((0, 2, 3, 1), (0, 8, 0, 0), (1, 1, 1, 1)),
    "stepped_nchw": ((0, 1, 2, 3), (0, 0, 0, 0), (1, 1, 1, 2)),
    "stepped_nhwc": ((0, 2, 3, 1), (0, 0, 0, 0), (2, 2, 1, 1)),
}


def arranged(tensor, layout, offset=0, margin=0):
    """A copy in one of LAYOUTS, `offset` elements past an aligned address, with NaN all round."""
    if tensor.dim() != 4:
        return arranged(tensor.view(1, 1, 1, -1), "nchw", offset, margin).view(tensor.shape)
    order, cuts, steps = LAYOUTS[layout]
    sizes = [n * step + 2 * cut for n, cut, step in zip(tensor.shape, cuts, steps, strict=True)]
    count, start = math.prod(sizes), margin + offset
    memory = tensor.new_full((start + count + margin,), math.nan)[start : start + count]
    whole = memory.view([sizes[axis] for axis in order]).movedim((0, 1, 2, 3), order)
    parts = (slice(cut, n - cut, step) for n, cut, step in zip(sizes, cuts, steps, strict=True))
    return whole[tuple(parts)].copy_(tensor).detach()


@dataclasses.dataclass(frozen=True, repr=False)
class Case:
    """Its repr is code: paste it into `differential.check` to repeat a failure."""

    op: str = "conv"
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    tf32: bool = False
    family: str | None = None
    shape: tuple = (2, 4, 9, 11)
    out_channels: int = 6
    kernel: int | tuple = 3
    stride: int | tuple = 1
    padding: int | tuple | str = 1
    dilation: int | tuple = 1
    groups: int = 1
    bias: bool = True
    ceil_mode: bool = False
    count_include_pad: bool = True
    alpha: float = 8.3
    missing: float | None = None
    holes: float = 0.0  # the share of unknown depth
    whole: bool = False  # small whole numbers, on which "weighted" makes no rounding error
    layout: str = "nchw"
    weight_layout: str = "nchw"
    grad_layout: str | None = None  # of grad_output; as `layout` unless given
    table_layout: str = "nchw"  # of depth or tap weights
    offset: int = 0
    wanted: tuple | None = None  # the gradients to take; all unless given
    seed: int = 0

    def __repr__(self):
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        changed = (f"{field.name}={value!r}" for field, value in values if value != field.default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def window(self):
        options = (self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode)
        return Window(self.shape[2:], *options)

    @property
    def weight_shape(self):
        """Pooling counts as a depthwise layer."""
        if self.op == "pool":
            return (self.shape[1], 1, *pair(self.kernel))
        return (self.out_channels, self.shape[1] // self.groups, *pair(self.kernel))

    @property
    def output_shape(self):
        return (self.shape[0], self.weight_shape[0], *self.window.out)

    @property
    def gradients(self):
        names = [name for name in DIFFERENTIABLE[self.op] if self.bias or name != "bias"]
        return [name for name in names if self.wanted is None or name in self.wanted]

    def served_by(self):
        """The kernel family that runs this case."""
        one = torch.empty((), dtype=self.dtype, device=self.device)
        input, weight = one.expand(self.shape), one.expand(self.weight_shape)
        with tf32(self.tf32), forced_family(self.family):
            if self.op == "pool":
                window = (*pair(self.kernel), *pair(self.stride), 1, 1, *pair(self.padding) * 2)
                window += (int(self.ceil_mode),)
                return torch.ops.daconv.family(input, None, window, self.shape[1], self.tf32)
            return daconv.kernel_family(
                input, weight, self.stride, self.padding, self.dilation, self.groups
            )

    def tensors(self, margin=256):
        """The arguments and grad_output, by name. `margin` elements of NaN surround each."""
        generator = torch.Generator(self.device).manual_seed(self.seed)
        wide = torch.promote_types(self.dtype, torch.float32)
        source = {"generator": generator, "device": self.device, "dtype": wide}

        def draw(shape, layout, dtype=self.dtype, scale=1.0):
            if self.whole:
                values = torch.randint(-1, 2, shape, **source)
            else:
                values = torch.randn(shape, **source) * scale
            return arranged(values.to(dtype), layout, self.offset, margin)

        tensors = {
            "input": draw(self.shape, self.layout),
            "grad_output": draw(self.output_shape, self.grad_layout or self.layout),
        }
        if self.op != "pool":
            scale = math.prod(self.weight_shape[1:]) ** -0.5
            tensors["weight"] = draw(self.weight_shape, self.weight_layout, scale=scale)
            if self.bias:
                tensors["bias"] = draw((self.out_channels,), "nchw")
        if self.op == "weighted":
            shape = (self.shape[0], math.prod(self.window.kernel), *self.window.out)
            tensors["taps"] = draw(shape, self.table_layout, wide)
        else:
            tensors["depth"] = arranged(self.depth(source), self.table_layout, self.offset, margin)
        if "alpha" in self.gradients:
            tensors["alpha"] = torch.full((), self.alpha, dtype=wide, device=self.device)
        return tensors

    def depth(self, source):
        """A rough surface, with one pixel in ten a metre behind it, and holes."""
        rough, behind, hole = torch.rand(3, self.shape[0], 1, *self.shape[2:], **source)
        depth = 2 + 0.2 * rough + (behind < 0.1)
        marks = [math.nan, math.inf, -math.inf] if self.missing is None else [self.missing]
        for index, mark in enumerate(marks if self.holes else []):
            depth.masked_fill_(hole < self.holes * (1 - index / len(marks)), mark)
        return depth

    def forward(self, tensors):
        """The public call."""
        input, weight, bias = tensors["input"], tensors.get("weight"), tensors.get("bias")
        options = (self.stride, self.padding, self.dilation, self.groups)
        if self.op == "weighted":
            return daconv.weighted_conv2d(input, tensors["taps"], weight, bias, *options)
        depth = tensors["depth"]
        similarity = {"alpha": tensors.get("alpha", self.alpha), "missing": self.missing}
        if self.op == "conv":
            return daconv.depth_aware_conv2d(input, depth, weight, bias, *options, **similarity)
        options = (self.stride, self.padding, self.ceil_mode, self.count_include_pad)
        return daconv.depth_aware_avg_pool2d(input, depth, self.kernel, *options, **similarity)

    def step(self, tensors, forward=None):
        """The output and the wanted gradients, by name, under the current settings."""
        leaves = {name: tensors[name].detach().requires_grad_() for name in self.gradients}
        output = (forward or self.forward)(tensors | leaves)
        results = {"output": output.detach()}
        if leaves:
            grads = torch.autograd.grad(output, list(leaves.values()), tensors["grad_output"])
            results.update(zip(leaves, grads, strict=True))
        return results

    def run(self, tensors):
        """`step`, under this case's own settings."""
        with tf32(self.tf32), forced_family(self.family):
            return self.step(tensors)
