"""The calls that are timed, with no more Python round them than a user would write."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import daconv
from harness.cases import Case
from harness.definition import pair

from . import rivals
from .config import Config

Tensors = dict[str, Tensor]


@dataclass
class Contestant:
    forward: Callable[[], Tensor]
    arguments: Tensors  # those that require a gradient get one in training

    def __post_init__(self) -> None:
        self.names = [name for name, tensor in self.arguments.items() if tensor.requires_grad]
        self.leaves = [self.arguments[name] for name in self.names]

    def infer(self) -> Tensors:
        with torch.no_grad():
            return {"output": self.forward()}

    def record(self) -> Tensors:
        """The forward pass as training runs it."""
        return {"output": self.forward()}

    def backward(self, output: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(output, self.leaves, self.arguments["grad_output"])

    def train(self) -> Tensors:
        output = self.forward()
        return dict(zip(self.names, self.backward(output), strict=True), output=output.detach())


def random_tensors(case: Case) -> Tensors:
    tensors = case.tensors(margin=0)
    torch.manual_seed(case.seed)
    tensors["depth"] = 2 + 0.2 * torch.rand_like(tensors["depth"])
    return tensors


def with_leaves(case: Case, tensors: Tensors) -> Tensors:
    return tensors | {name: nn.Parameter(tensors[name]) for name in case.gradients}


def function_call(case: Case, tensors: Tensors, aware: bool) -> Callable[[], Tensor]:
    images = (tensors["input"], tensors["depth"]) if aware else (tensors["input"],)
    alpha = {"alpha": tensors.get("alpha", case.alpha)} if aware else {}
    if case.op == "pool":
        pool = daconv.depth_aware_avg_pool2d if aware else F.avg_pool2d
        return partial(pool, *images, case.kernel, case.stride, case.padding, **alpha)
    conv = daconv.depth_aware_conv2d if aware else F.conv2d
    options = (case.stride, case.padding, case.dilation, case.groups)
    return partial(conv, *images, tensors["weight"], tensors.get("bias"), *options, **alpha)


def module_for(case: Case, tensors: Tensors, aware: bool) -> nn.Module:
    window = (case.kernel, case.stride, case.padding)
    if case.op == "pool":
        return (daconv.DepthAwareAvgPool2d if aware else nn.AvgPool2d)(*window)
    conv = daconv.DepthAwareConv2d if aware else nn.Conv2d
    module = conv(case.shape[1], case.out_channels, *window, case.dilation, case.groups)
    module.weight, module.bias = tensors["weight"], tensors.get("bias")
    return module


def layer(config: Config, case: Case, tensors: Tensors, aware: bool) -> Contestant:
    """daconv's layer if `aware`, and otherwise the PyTorch layer that it replaces."""
    unused = {"alpha"} - set(case.gradients) | (set() if aware else {"depth"})
    tensors = with_leaves(case, {k: v for k, v in tensors.items() if k not in unused})
    if not config.uses_modules:
        return Contestant(function_call(case, tensors, aware), tensors)
    module = module_for(case, tensors, aware)
    call = torch.compile(module, fullgraph=True, dynamic=False) if "compile" in config else module
    images = [tensors[name] for name in ("input", "depth") if name in tensors]
    return Contestant(partial(call, *images), tensors)


def yardstick(config: Config, case: Case, tensors: Tensors) -> Contestant:
    usual = tuple(name for name in case.gradients if name not in ("depth", "alpha"))
    return layer(config, case.but(wanted=usual), tensors, aware="depthgrad" in config)


def rival(name: str, case: Case, tensors: Tensors) -> Contestant:
    geometry = tuple(map(pair, (case.kernel, case.stride, case.padding, case.dilation)))
    convolve = rivals.unfold if name == "unfold" else rivals.sliced
    if name == "deform":  # it works in NCHW, and has no bfloat16
        wide = torch.promote_types(case.dtype, torch.float32)
        tensors = {key: tensor.to(wide).contiguous() for key, tensor in tensors.items()}
        shape = (case.shape[0], 2 * math.prod(geometry[0]), *case.output_shape[2:])
        tensors["offsets"] = tensors["input"].new_zeros(shape)
        convolve = partial(rivals.deform, offsets=tensors["offsets"])

    def forward(
        input: Tensor, depth: Tensor, weight: Tensor, bias: Tensor | None, alpha: float | Tensor
    ) -> Tensor:
        return convolve(input, rivals.similarity(depth, geometry, alpha), weight, bias, geometry)

    call = torch.compile(forward, fullgraph=True, dynamic=False) if name == "compiled" else forward
    tensors = with_leaves(case, tensors)
    arguments = [tensors.get(key) for key in ("input", "depth", "weight", "bias")]
    return Contestant(partial(call, *arguments, tensors.get("alpha", case.alpha)), tensors)
