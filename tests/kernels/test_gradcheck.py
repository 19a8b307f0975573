"""Derivatives of every order against finite differences, for every differentiable argument."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import daconv
from harness.bias_cases import BiasCase
from harness.cases import Case

SMALL = Case(dtype=torch.float64, shape=(2, 2, 4, 5), out_channels=2, alpha=2.0)
POOL = SMALL.but(op="pool")
BIAS = BiasCase(dtype=torch.float64, shape=(1, 2, 4, 5))
CASES = {
    "conv": SMALL,
    "conv_stride_2": SMALL.but(stride=2, shape=(1, 2, 6, 5), layout="nhwc"),
    "conv_even_dilated": SMALL.but(kernel=(2, 3), dilation=(3, 1), padding="same", bias=False),
    "conv_groups": SMALL.but(shape=(1, 4, 4, 4), out_channels=6, groups=2, padding=(0, 2)),
    "conv_depthwise_holes": SMALL.but(groups=2, holes=0.2),
    "weighted": SMALL.but(op="weighted", shape=(1, 2, 4, 5), stride=(1, 2)),
    "pool": POOL,
    "pool_image_only": POOL.but(stride=2, count_include_pad=False, holes=0.2),
    "pool_ceil_mode": POOL.but(kernel=(3, 2), stride=2, padding=(1, 0), ceil_mode=True),
    "bias": BIAS,
    "bias_in_place": BIAS.but(kernel=(2, 3), stride=(1, 2), holes=0.2, in_place=True),
}
CHECKS = pytest.mark.parametrize("check", [gradcheck, gradgradcheck])


def function_and_arguments(case):
    tensors = case.tensors()

    def function(*values):
        return case.forward(dict(zip(case.gradients, values, strict=True)))

    return function, [tensors[name].clone().requires_grad_() for name in case.gradients]


@CHECKS
@pytest.mark.parametrize("name", CASES)
def test_operators(device, name, check):
    function, arguments = function_and_arguments(CASES[name].but(device=device))
    # Each element costs a round trip to a GPU, so there a random direction stands for them all.
    assert check(function, arguments, fast_mode=device != "cpu" and check is gradgradcheck)


@CHECKS
def test_similarity(device, check):
    def function(depth, alpha):
        return daconv.depth_similarity(depth, (3, 2), 2, 1, (1, 2), alpha=alpha)

    tensors = SMALL.but(device=device, holes=0.1).tensors()
    assert check(function, [tensors[name].clone().requires_grad_() for name in ("depth", "alpha")])


@CHECKS
@pytest.mark.parametrize("padding_mode", ["reflect", "replicate", "circular"])
def test_padding_modes_and_learned_alpha(device, padding_mode, check):
    layer = daconv.DepthAwareConv2d(
        2, 2, 3, padding=1, padding_mode=padding_mode, alpha=2.0, learn_alpha=True
    ).to(device, torch.float64)
    parameters = dict(layer.named_parameters())

    def function(input, depth, *values):
        state = dict(zip(parameters, values, strict=True))
        return torch.func.functional_call(layer, state, (input, depth))

    tensors = SMALL.but(device=device).tensors()
    arguments = [tensors["input"], tensors["depth"], *parameters.values()]
    arguments = [tensor.detach().clone().requires_grad_() for tensor in arguments]
    # PyTorch's own padding adds its gradients in any order on a GPU.
    assert check(function, arguments, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", ["conv_stride_2", "weighted", "pool", "bias"])
def test_third_order(device, name):
    function, arguments = function_and_arguments(CASES[name].but(device=device))

    def gradients(*values):
        return torch.autograd.grad(function(*values).sin().sum(), values, create_graph=True)

    assert gradgradcheck(gradients, arguments, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("op", ["conv", "pool"])
def test_equal_depths_have_slope_zero(device, op):
    case = Case(op, device)
    tensors = case.tensors()
    tensors["depth"].fill_(math.pi)
    results = case.run(tensors)
    assert not results["depth"].any()
    assert not results["alpha"].any()
