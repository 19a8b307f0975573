"""A small network for the tests of convert, and what its conversion has to compute."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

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


def by_definition(model, pool=False, **options):
    """A copy of `model`, and a function (input, depth) that runs it on the definition."""
    reference = copy.deepcopy(model)
    if isinstance(reference, Small):
        reference.run_block = call_block

    def call(input, depth):
        def replace(layer, args, _):
            operands = (args[0], F.interpolate(depth, args[0].shape[2:], mode="nearest"))
            if isinstance(layer, nn.AvgPool2d):
                return definition.pool(*operands, layer.kernel_size, **options)
            window = (layer.stride, layer.padding, layer.dilation, layer.groups)
            return definition.conv(*operands, layer.weight, layer.bias, *window, **options)

        kinds = (nn.Conv2d, nn.AvgPool2d) if pool else nn.Conv2d
        layers = [layer for layer in reference.modules() if isinstance(layer, kinds)]
        hooks = [layer.register_forward_hook(replace) for layer in layers]
        output = reference(input)
        for hook in hooks:
            hook.remove()
        return output

    return reference, call


def gradients(model, output, *leaves):
    """The output, and the gradients of a loss on it for the leaves and the parameters."""
    tensors = [*leaves, *model.parameters()]
    for tensor in tensors:
        tensor.grad = None
    output.sin().sum().backward()
    return [output.detach(), *(tensor.grad for tensor in tensors)]
