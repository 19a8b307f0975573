"""Autocast, loss scaling and 16-bit models."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import daconv
from harness import definition
from harness.bias_cases import BiasCase
from harness.cases import Case
from harness.differential import check, report
from harness.settings import gpu_runs
from support.network import Network, assert_close, check_training, expected_results, loss, scene

half_dtypes = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@half_dtypes
@pytest.mark.parametrize("narrow_input", [False, True])
def test_autocast(device, dtype, narrow_input):
    network = Network().to(device)
    input, depth = scene(device, dtype=dtype if narrow_input else torch.float32)

    def run(input, depth):
        with torch.autocast(device, dtype):
            outputs = network(input, depth)
        # As in PyTorch, convolution is cast and pooling and addition are not.
        assert [output.dtype for output in outputs] == [
            dtype,
            dtype,
            input.dtype,
            dtype,
            input.dtype,
        ]
        return outputs

    check_training(run, network, input, depth, dtype)


def test_autocast_leaves_float64_alone(device):
    network = Network().to(device, torch.float64)
    with torch.autocast(device, torch.bfloat16):
        check_training(network, network, *scene(device, dtype=torch.float64), torch.float64)


def test_grad_scaler_skips_an_overflow_and_then_steps(device):
    network, (input, depth) = Network().to(device), scene(device)
    parameters = dict(network.named_parameters())
    start = {name: value.detach().clone() for name, value in parameters.items()}
    optimizer = torch.optim.SGD(network.parameters(), lr=1.0)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**30, backoff_factor=2.0**-28)
    for overflows in (True, False):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            outputs = network(input, depth)
        scaler.scale(loss(outputs)).backward()
        scaler.step(optimizer)
        scaler.update()
        assert all(torch.equal(parameters[name], start[name]) == overflows for name in start)
    expected = expected_results(start, input, depth)[1]
    steps = {name: start[name] - parameters[name] for name in start}
    assert_close(steps, {name: expected[name] for name in start}, torch.float16)


@half_dtypes
def test_a_16_bit_model(device, dtype):
    network = Network().to(device, dtype)
    check_training(network, network, *scene(device, dtype=dtype), dtype)


@half_dtypes
def test_log_alpha_stays_in_float32(device, dtype):
    built = daconv.DepthAwareConv2d(2, 2, 3, device=device, dtype=dtype, learn_alpha=True)
    cast = daconv.DepthAwareConv2d(2, 2, 3, learn_alpha=True)
    cast.log_alpha.grad = torch.full((1,), 1e-9)
    torch.nn.Sequential(cast).to(device, dtype)
    exact = torch.tensor([math.log(8.3)], device=device)
    for layer in (built, cast):
        assert layer.weight.dtype == dtype
        torch.testing.assert_close(layer.log_alpha.detach(), exact, rtol=0, atol=0)
    torch.testing.assert_close(cast.log_alpha.grad, torch.full_like(exact, 1e-9), rtol=0, atol=0)
    assert cast.double().log_alpha.dtype == torch.float64


@pytest.mark.filterwarnings("ignore:daconv. depth arrived")
@pytest.mark.parametrize("missing", [0.1, 9.99, -1, 1e-6, 65535])
@pytest.mark.parametrize("input_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_missing_matches_depth_of_any_dtype(device, dtype, input_dtype, missing):
    input, depth = scene(device, dtype=input_dtype)
    holes = depth.detach() == 0
    depth = depth.detach().double().masked_fill(holes, missing).to(dtype)
    output = daconv.depth_aware_avg_pool2d(input, depth, 3, missing=missing)
    assert output.dtype == input_dtype
    assert_close(output, definition.pool(input, depth.masked_fill(holes, math.nan), 3), input_dtype)


def test_float64_depth_with_float32_input(device):
    network, (input, depth) = Network().to(device), scene(device)
    far = (depth.detach().double() * 1.001).requires_grad_()
    check_training(network, network, input, far)


@pytest.mark.parametrize("switch", ["NVIDIA_TF32_OVERRIDE", "cudnn.enabled"])
def test_tf32_stays_off_when_either_of_its_other_switches_says_so(cuda, monkeypatch, switch):
    cases = Case(device=cuda, shape=(2, 64, 9, 11)), BiasCase(device=cuda)
    one = torch.ones(1, 1, 1, 1, device=cuda)
    torch.conv2d(one, one) @ one  # NVIDIA's libraries read the variable once, and keep it
    with monkeypatch.context() as patch:
        if switch == "cudnn.enabled":
            patch.setattr(torch.backends.cudnn, "enabled", False)
        else:
            patch.setenv(switch, "0")
        for case in cases:
            tensors = case.tensors()
            check(case, tensors, case.but(tf32=True).run(tensors))
    for case in cases if gpu_runs("sm80") else ():
        tensors = case.tensors()
        assert report(case, tensors, case.but(tf32=True).run(tensors)), "TF32 would not show"


def test_tf32_follows_either_interface_of_the_convolutions_setting():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            names = [argument.name for argument in func._schema.arguments]
            if "allow_tf32" in names:
                seen.append(args[names.index("allow_tf32")])
            return func(*args, **(kwargs or {}))

    layer, (input, depth) = Network().strided, scene("cpu")
    cudnn = torch.backends.cudnn
    for owner, name, value, allowed in [
        (cudnn, "allow_tf32", True, True),
        (cudnn.conv, "fp32_precision", "ieee", False),
        (cudnn.conv, "fp32_precision", "tf32", True),
        (cudnn, "enabled", False, False),
        (cudnn, "enabled", True, True),
        (cudnn, "allow_tf32", False, False),
    ]:
        setattr(owner, name, value)
        seen = []
        with Watch():
            layer(input, depth).sum().backward()
        assert seen == [allowed, allowed], (name, value)
