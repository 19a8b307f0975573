"""What is particular to the depth bias. The tour and the drawn cases cover its arithmetic."""

import math
import pickle

import pytest
import torch
from torch import nn

import daconv
from harness import definition
from harness.bias_cases import BiasCase
from harness.cases import DTYPES
from harness.differential import check
from support.network import assert_close


def operands(device, dtype=torch.float32):
    tensors = BiasCase(device=device, dtype=dtype, shape=(2, 16, 9, 11)).tensors()
    return tensors["input"], tensors["depth"], tensors["weight"]


def test_the_features_are_those_of_the_formula(device):
    depth = torch.tensor([[[2.0, 4.0, 4.1]]], device=device)
    weight = torch.eye(12, device=device).view(12, 4, 1, 3)
    features = daconv.depth_bias2d(torch.zeros(1, 12, 1, 1, device=device), depth, weight)
    near, far = math.log(4 / 2), math.log(4.1 / 4)
    expected = torch.zeros(4, 3)
    expected[0, 0], expected[2, 0] = 1 - math.exp(-5 * near), 1 - math.exp(-40 * near)
    expected[1, 2], expected[3, 2] = 1 - math.exp(-5 * far), 1 - math.exp(-40 * far)
    torch.testing.assert_close(features.view(4, 3).cpu(), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_new_layer_and_flat_depth_change_nothing(device, dtype):
    input, depth, weight = operands(device, dtype)
    layer = daconv.DepthBias2d(16, 3, padding=1, device=device, dtype=dtype)
    assert torch.equal(layer(input, depth), input)
    assert torch.equal(daconv.depth_bias2d(input, 0 * depth + 3, weight, padding=1), input)
    assert {name: tuple(value.shape) for name, value in layer.state_dict().items()} == {
        "weight": (16, 4, 3, 3),
        "gain": (16,),
    }
    assert (layer.gain == 3).all() and [*layer.parameters()] == [layer.weight]


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1000.0, 1e38])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_any_unit(device, dtype, scale):
    input, depth, weight = operands(device, dtype)
    depth = (depth.double() * scale).float()
    expected = definition.depth_bias(input, depth, weight, padding=1)
    assert_close(daconv.depth_bias2d(input, depth, weight, padding=1), expected, dtype)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.uint16, torch.int16, torch.int32, torch.int64]
)
def test_integer_depth(device, dtype):
    input, _, weight = operands(device)
    depth = torch.randint(195, 256, (2, 1, 9, 11), device=device)
    depth[:, :, 3] = 0
    expected = definition.depth_bias(input, depth.double(), weight, padding=1, missing=255)
    assert_close(daconv.depth_bias2d(input, depth.to(dtype), weight, 1, 1, missing=255), expected)


@pytest.mark.parametrize("mark", [0.0, -0.0, -1.0, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_unknown_depth_adds_nothing_and_gets_no_gradient(device, dtype, mark):
    case = BiasCase(device=device, dtype=dtype)
    tensors = case.tensors()
    tensors["depth"][:, :, 2:5, 3] = mark
    results = case.run(tensors)
    check(case, tensors, results)
    assert torch.equal(results["output"][:, :, 2:5, 3], tensors["input"][:, :, 2:5, 3])
    assert not results["depth"][:, :, 2:5, 3].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_largest_float_is_a_distance(device, dtype):
    input, depth, weight = operands(device, dtype)
    depth[:, :, 2:5] = torch.finfo(torch.float32).max
    expected = definition.depth_bias(input, depth, weight, padding=1)
    for run in (lambda f: f(input), lambda f: torch.vmap(f)(input[None])[0]):
        assert_close(run(lambda x: daconv.depth_bias2d(x, depth, weight, 1, 1)), expected, dtype)


@pytest.mark.parametrize("batch", [0, 33])
def test_batches(device, batch):
    check(BiasCase(device=device, shape=(batch, 8, 5, 6)))


def test_a_large_kernel(device):
    case = BiasCase(device=device, shape=(1, 8, 12, 13), kernel=31, padding=15)
    for dtype in (torch.float32, torch.float16):
        check(case.but(dtype=dtype))


def test_the_output_has_the_inputs_memory_format(device):
    input, depth, weight = operands(device)
    for layout in (torch.contiguous_format, torch.channels_last):
        given = input.contiguous(memory_format=layout)
        assert daconv.depth_bias2d(given, depth, weight, 1, 1).stride() == given.stride()


def test_only_add_to_changes_its_argument(device):
    input, depth, weight = operands(device)
    layer = daconv.DepthBias2d(16, 3, padding=1, device=device, gain=torch.arange(16.0))
    layer.weight.data.copy_(weight)
    expected = definition.depth_bias(input, depth, weight * layer.gain.view(-1, 1, 1, 1), 1, 1)
    own = input.clone()
    assert_close(layer(own, depth), expected)
    assert torch.equal(own, input) and layer.add_to(own, depth) is own
    assert_close(own, expected)


@pytest.mark.parametrize("has_history", [True, False])
def test_a_change_in_place_is_known_to_autograd(device, has_history):
    input, depth, _ = operands(device)
    saved_by_exp = input.requires_grad_().exp()
    with torch.set_grad_enabled(has_history):
        output = daconv.DepthBias2d(16, 3, padding=1, device=device).add_to(saved_by_exp, depth)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_add_to_takes_what_a_call_takes(device):
    input, depth, weight = operands(device)
    layer = daconv.DepthBias2d(16, 3, padding=1, device=device)
    layer.weight.data.copy_(weight)
    leaf = input.clone().requires_grad_()
    assert torch.equal(layer.add_to(leaf, depth), layer(input, depth)) and torch.equal(leaf, input)
    for wrong in (depth > 2, None):
        with pytest.raises(TypeError, match="daconv: depth"):
            layer.add_to(input, wrong)


def test_a_gain_may_be_learned(device):
    input, depth, weight = operands(device)
    layer = daconv.DepthBias2d(16, 3, padding=1, device=device)
    layer.weight.data.copy_(weight)
    layer.gain = nn.Parameter(layer.gain)
    expected = definition.depth_bias(input, depth, weight * layer.gain.view(-1, 1, 1, 1), 1, 1)
    grads = (
        torch.autograd.grad(y.square().sum(), layer.gain) for y in (layer(input, depth), expected)
    )
    assert_close(*grads)


def test_a_layer_built_on_the_meta_device_can_be_initialised(device):
    with torch.device("meta"):
        layer = daconv.DepthBias2d(4, 3, gain=2.5)
    layer.to_empty(device=device).reset_parameters()
    assert not layer.weight.any() and (layer.gain == 2.5).all()


def test_standardised_depth_is_refused_until_good_depth_has_been_seen(device):
    input, depth, weight = operands(device)
    layer, standardised = daconv.DepthBias2d(16, 3, padding=1, device=device), depth - depth.mean()
    layer(input, torch.ones_like(depth))
    for _ in range(10):
        with pytest.raises(ValueError, match="standardising"):
            layer(input, standardised)
    daconv.depth_bias2d(input, standardised, weight, padding=1)
    layer(input, depth)
    layer(input, standardised)
    with pytest.raises(ValueError, match="standardising"):
        pickle.loads(pickle.dumps(layer))(input, standardised)


def test_a_negative_marker_and_some_ringing_pass(device):
    input, depth, _ = operands(device)
    depth[:, :, :5] = -1
    depth[:, :, 5] = -torch.rand_like(depth[:, :, 5])
    assert torch.equal(daconv.DepthBias2d(16, 3, padding=1, device=device)(input, depth), input)
