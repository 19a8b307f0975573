"""One small network with every public operator, for tests of PyTorch's features.

Its branches run side by side, so one compilation or export covers them all.
"""

import torch
from torch import nn

import daconv
from harness import definition

# Those of torch.ops.daconv that run kernels.
OPERATORS = [
    "similarity",
    "similarity_backward",
    "conv_forward",
    "conv_backward",
    "depth_conv_forward",
    "depth_conv_backward",
    "depth_bias_forward",
    "depth_bias_add_",
    "depth_bias_backward",
]
CHANNELS = 16
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
POOLING = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}


class Network(nn.Module):
    def __init__(self, padding_mode="zeros"):
        super().__init__()
        self.conv = daconv.DepthAwareConv2d(
            CHANNELS, 8, 3, padding=1, padding_mode=padding_mode, learn_alpha=True, missing=0
        )
        self.strided = daconv.DepthAwareConv2d(CHANNELS, 8, (3, 2), 2, (2, 0), (2, 1), 2, alpha=4.0)
        self.pool = daconv.DepthAwareAvgPool2d(**POOLING, count_include_pad=False, missing=0)
        self.weight = nn.Parameter(torch.randn(8, CHANNELS, 1, 3) / 7)
        self.bias = daconv.DepthBias2d(CHANNELS, 3, padding=1)
        nn.init.normal_(self.bias.weight, std=0.1)

    def forward(self, input, depth):
        taps = daconv.depth_similarity(depth, (1, 3), alpha=2.0)
        return (
            self.conv(input, depth),
            self.strided(input, depth),
            self.pool(input, depth),
            daconv.weighted_conv2d(input, taps - 0.5, self.weight),
            self.bias.add_to(input.clone(), depth),
        )


def defined(parameters, input, depth, padding_mode="zeros"):
    """What Network computes from a dictionary of its parameters, in float64."""
    conv, strided = (
        [parameters[f"{n}.weight"], parameters[f"{n}.bias"]] for n in ("conv", "strided")
    )
    alpha = parameters["conv.log_alpha"].double().exp()
    taps = definition.similarity(depth, (1, 3), alpha=2.0)
    return (
        definition.conv(
            input, depth, *conv, 1, 1, alpha=alpha, missing=0, padding_mode=padding_mode
        ),
        definition.conv(input, depth, *strided, 2, (2, 0), (2, 1), 2, alpha=4.0),
        definition.pool(input, depth, **POOLING, count_include_pad=False, missing=0),
        definition.weighted_conv(input, taps - 0.5, parameters["weight"]),
        definition.depth_bias(input, depth, 3 * parameters["bias.weight"].double(), padding=1),
    )


def scene(device, batch=2, height=9, width=12, dtype=torch.float32):
    """An input, and varying depth with zeros and a NaN, both of which want gradients."""
    input = torch.randn(batch, CHANNELS, height, width).to(device, dtype)
    depth = 2 + 0.2 * torch.rand(batch, 1, height, width)
    depth[torch.rand_like(depth) < 0.1] = 0
    depth[:, :, 2, 3] = torch.nan
    depth = depth.to(device, torch.promote_types(dtype, torch.float32))
    return input.requires_grad_(), depth.requires_grad_()


def loss(outputs):
    """Not linear, and different for each channel and column."""
    total = 0
    for output in outputs:
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        channels, columns = (
            torch.arange(output.size(dim), device=output.device).to(output.dtype)
            for dim in (-3, -1)
        )
        total = total + (output * (channels[:, None, None] + 2 * columns).cos() + output**2).sum()
    return total


def assert_close(actual, expected, dtype=torch.float32):
    """Nests of tensors agree to the dtype's tolerance, as a share of each one's largest value."""
    actual = torch.utils._pytree.tree_leaves(actual)
    expected = torch.utils._pytree.tree_flatten_with_path(expected)[0]
    for result, (path, truth) in zip(actual, expected, strict=True):
        name, largest = torch.utils._pytree.keystr(path), truth.detach().abs().max().item()
        assert largest > 0, f"{name} is all zeros, which would prove nothing"
        definition.assert_matches(result.cpu(), truth.cpu(), TOLERANCE[dtype] * largest, name)


def gradients(value, parameters, input, depth, **options):
    leaves = {"input": input, "depth": depth, **dict(sorted(parameters.items()))}
    return dict(
        zip(leaves, torch.autograd.grad(value, list(leaves.values()), **options), strict=True)
    )


def expected_results(parameters, input, depth, padding_mode="zeros"):
    """The definition's outputs and gradients."""
    input, depth = (tensor.detach().cpu().double().requires_grad_() for tensor in (input, depth))
    parameters = {n: p.detach().cpu().double().requires_grad_() for n, p in parameters.items()}
    outputs = defined(parameters, input, depth, padding_mode)
    return outputs, gradients(loss(outputs), parameters, input, depth)


def check_values(outputs, network, input, depth, dtype=torch.float32):
    parameters = dict(network.named_parameters())
    assert_close(outputs, expected_results(parameters, input, depth)[0], dtype)


def check_training(run, network, input, depth, dtype=torch.float32, padding_mode="zeros"):
    """`run(input, depth)` gives the values and all the gradients that `network` should."""
    parameters = dict(network.named_parameters())
    outputs = run(input, depth)
    results = outputs, gradients(loss(outputs), parameters, input, depth)
    assert_close(results, expected_results(parameters, input, depth, padding_mode), dtype)
