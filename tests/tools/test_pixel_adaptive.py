"""The pixel-adaptive recipe in examples/."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from examples.pixel_adaptive import PixelAdaptiveConv2d


@pytest.mark.parametrize("size", [3, 5])
def test_values_and_gradients_match_the_formula(device, size):
    layer = PixelAdaptiveConv2d(3, 4, size).to(device, torch.float64)
    input, guide = (
        torch.randn(2, channels, 6, 7, dtype=torch.float64, device=device, requires_grad=True)
        for channels in (3, 2)
    )
    padded_input, padded_guide = (F.pad(image, [size // 2] * 4) for image in (input, guide))
    expected = layer.filter.bias[:, None, None]
    for y, x in itertools.product(range(size), repeat=2):
        tap = (..., slice(y, y + 6), slice(x, x + 7))
        m = torch.exp(-0.5 * (guide - padded_guide[tap]).square().sum(1, keepdim=True))
        weight = layer.filter.weight[:, :, y, x]
        expected = expected + torch.einsum("oc,nchw->nohw", weight, m * padded_input[tap])

    def with_gradients(output):
        return output, *torch.autograd.grad(output.sin().sum(), [input, guide, *layer.parameters()])

    torch.testing.assert_close(with_gradients(layer(input, guide)), with_gradients(expected))
