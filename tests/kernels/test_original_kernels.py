"""Results of the CUDA kernels of Wang and Neumann's paper (laughtervv/DepthAwareCNN)."""

import numpy as np
import pytest
import torch

import daconv
from harness import definition

OPTIONS = ("kernel_size", "stride", "padding", "dilation", "alpha")
IMPLEMENTATIONS = {
    "daconv": (daconv.depth_aware_conv2d, daconv.depth_aware_avg_pool2d),
    "definition": (definition.conv, definition.pool),
}


def load(folder, name, device):
    with np.load(folder / "original_kernels.npz") as archive:
        arrays = {key.split("/")[1]: archive[key] for key in archive if key.startswith(f"{name}/")}
    return {
        key: array.tolist() if key in OPTIONS else torch.from_numpy(array).to(device, torch.float32)
        for key, array in arrays.items()
    }


def assert_recorded(record, **results):
    for name, result in results.items():
        definition.assert_matches(result, record[name], 1e-5 * record[name].abs().max(), name)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("index", range(6))
def test_convolution(data_folder, device, index, implementation):
    record = load(data_folder, f"conv{index}", device)
    leaves = [record[name].requires_grad_() for name in ("input", "weight")]
    names = ("input", "depth", "weight", "bias", "stride", "padding", "dilation", "alpha")
    output = IMPLEMENTATIONS[implementation][0](**{name: record[name] for name in names})
    grad_input, grad_weight = torch.autograd.grad(output, leaves, record["grad_output"])
    assert_recorded(record, output=output, grad_input=grad_input, grad_weight=grad_weight)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("index", range(2))
def test_pooling(data_folder, device, index, implementation):
    record = load(data_folder, f"pool{index}", device)
    names = ("input", "depth", "kernel_size", "stride", "padding", "alpha")
    output = IMPLEMENTATIONS[implementation][1](**{name: record[name] for name in names})
    assert_recorded(record, output=output)
