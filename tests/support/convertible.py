"""A small network for the tests of convert, and what its conversion has to compute."""

import copy
import math
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import nn

import daconv
from harness import definition


def call_block(block, input):
    return block(input)


class Small(nn.Module):
    """`run_block` says how the middle is called, for example through a checkpoint."""

    def __init__(self, run_block=call_block):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, 2, 1)
        self.block = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 4, 3, 1, 2, 2, 2), nn.Tanh()
        )
        self.pool = nn.AvgPool2d(2)
        self.last = nn.Conv2d(4, 4, (1, 3), padding=(0, 1))
        self.head = nn.Conv2d(4, 2, 1)
        self.run_block = run_block
        self.double()

    def forward(self, input, gain=1):
        features = self.run_block(self.block, self.stem(input))
        return gain * self.head(self.last(self.pool(features)))


def scene(device="cpu", depth_size=(13, 18)):
    input = torch.randn(2, 3, 13, 18, dtype=torch.float64, device=device)
    depth = 2 + 0.2 * torch.rand(2, 1, *depth_size, dtype=torch.float64, device=device)
    return input.requires_grad_(), depth.requires_grad_()


def trained(net):
    """Gives the depth biases weights, so that depth counts."""
    with torch.no_grad():
        for module in net.modules():
            if isinstance(module, daconv.DepthBias2d):
                module.weight.normal_(std=0.1)
    return net


def converted(model, kind, layers=None):
    """`kind` is "bias" or "paper"."""
    return trained(daconv.convert(model, layers, alpha=8.3 if kind == "paper" else None))


def picked(depth, size, rows, columns):
    """Depth at these places of an image of `size`. Ties go down, and outside it is unknown."""
    depth = F.pad(depth, (0, 1, 0, 1), value=math.nan)
    for axis, places in ((-2, rows), (-1, columns)):
        count = depth.size(axis) - 1
        scale = Fraction(count, size[axis])
        pixels = [math.ceil((Fraction(place) + Fraction(1, 2)) * scale) - 1 for place in places]
        pixels = [pixel if 0 <= pixel < count else count for pixel in pixels]
        depth = depth.index_select(axis, torch.tensor(pixels, device=depth.device))
    return depth


def on_definition(layer, input, depth):
    """What a converted layer has to give."""
    if isinstance(layer, daconv.DepthAwareAvgPool2d):
        options = {"alpha": layer.alpha, "missing": layer.missing}
        return definition.pool(input, depth, layer.kernel_size, **options)
    window = (layer.stride, layer.padding, layer.dilation)
    if isinstance(layer, daconv.DepthAwareConv2d):
        options = {"alpha": layer.current_alpha(), "missing": layer.missing}
        return definition.conv(
            input, depth, layer.weight, layer.bias, *window, layer.groups, **options
        )
    output, bias = (
        F.conv2d(input, layer.weight, layer.bias, *window, layer.groups),
        layer.depth_bias,
    )
    weight = bias.weight * bias.gain[:, None, None, None]
    return definition.depth_bias(output, depth, weight, *window, missing=bias.missing)


def by_definition(net):
    """A copy of a converted `Small`, and a function (input, depth) that runs it on the definition,
    with depth aligned by hand."""
    net = copy.deepcopy(net)

    def call(input, depth):
        def run(layer, features, start, step):
            if not hasattr(layer, "converted_name"):
                return layer(features)
            places = ([start + step * i for i in range(size)] for size in features.shape[2:])
            return on_definition(layer, features, picked(depth, input.shape, *places))

        features = run(net.stem, input, 0, 1)
        for layer in (*net.block, net.pool):
            features = run(layer, features, 0, 2)
        return net.head(run(net.last, features, 1, 4))

    return net, call


def gradients(model, output, *leaves):
    """The output, and the gradients of a loss on it for the leaves and the parameters."""
    tensors = [*leaves, *model.parameters()]
    for tensor in tensors:
        tensor.grad = None
    output.sin().sum().backward()
    return [output.detach(), *(tensor.grad for tensor in tensors)]
