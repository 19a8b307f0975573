"""A call follows whatever has changed since the one before it."""

import pytest
import torch

import daconv
from harness.cases import Case
from harness.differential import check


@pytest.mark.parametrize("op", ["conv", "pool"])
@pytest.mark.parametrize("wanted", [("input",), ("input", "depth", "alpha")])
def test_repeated_calls_follow_their_values(device, op, wanted):
    for seed, alpha in enumerate([8.3, 8.3, 2.0, 2.0]):
        check(Case(op, device, alpha=alpha, wanted=wanted, holes=0.1, seed=seed))


def test_repeated_calls_follow_their_options(device):
    for _ in range(2):
        for counted in (True, False):
            check(Case("pool", device, count_include_pad=counted))
        for missing in (None, 0.0):
            check(Case("conv", device, missing=missing, holes=0.2))


def test_repeated_calls_follow_autocast(device):
    layer = daconv.DepthAwareConv2d(8, 8, 3, device=device)
    input, depth = torch.randn(1, 8, 5, 5, device=device), torch.ones(1, 5, 5, device=device)
    for dtype in [torch.bfloat16, torch.float16, None] * 2:
        with torch.autocast(device, dtype, enabled=dtype is not None):
            assert layer(input, depth).dtype == (dtype or torch.float32)


def test_a_tensor_given_as_an_option_may_change():
    input, depth, kernel = torch.randn(1, 2, 6, 6), torch.ones(1, 6, 6), torch.tensor(2)
    assert daconv.depth_aware_avg_pool2d(input, depth, kernel).shape == (1, 2, 3, 3)
    kernel += 1
    assert daconv.depth_aware_avg_pool2d(input, depth, kernel).shape == (1, 2, 2, 2)
