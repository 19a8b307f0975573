"""A converted stem on a GPU."""

import pytest
import torch
from torch import nn

from daconv import convert
from harness import definition
from support.network import assert_close


@pytest.mark.parametrize("kernel", [3, 7])
def test_a_stem_trains_on_daconvs_kernels_and_infers_on_pytorchs(cuda, kernel):
    model = nn.Sequential(nn.Conv2d(3, 16, kernel, 2, kernel // 2), nn.Conv2d(16, 8, 3)).to(cuda)
    net = convert(model)
    image, depth = torch.randn(2, 3, 33, 41, device=cuda), 2 + torch.rand(2, 1, 33, 41, device=cuda)
    with torch.autocast(cuda, torch.float16):
        assert torch.equal(net.eval()(image, depth), model(image))
        for layer in net.train():
            nn.init.normal_(layer.depth_bias.weight, std=0.05)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            first, second = net(image, depth), net(image, depth)
    assert "daconv::depth_conv_forward" in {event.name for event in profiler.events()}
    assert torch.equal(first, second)

    expected = image.double()
    for layer, own in zip(net, (depth, depth[..., ::2, ::2]), strict=True):
        bias, window = layer.depth_bias, (layer.stride, layer.padding)
        expected = torch.conv2d(expected, layer.weight.double(), layer.bias.double(), *window)
        weight = bias.weight * bias.gain.view(-1, 1, 1, 1)
        expected = definition.depth_bias(expected, own, weight, *window)
    results = (
        (y, torch.autograd.grad(y.float().square().mean() * 100, [*net.parameters()]))
        for y in (second, expected)
    )
    assert_close(*results, torch.float16)
