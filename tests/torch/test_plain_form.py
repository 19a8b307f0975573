"""The plain-PyTorch form, and devices that have no kernels."""

import itertools

import pytest
import torch

import daconv
from daconv import _C
from daconv._ops import dispatch, warn
from daconv._ops.convolution import Conv, conv_backward, conv_forward
from daconv._ops.similarity import Decay, similarity, similarity_backward
from support.network import Network, check_training, scene

WINDOWS = [
    (3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 0),
    (2, 4, 3, 2, 3, 1, 0, 2, 4, 1, 0),
    (1, 2, 2, 3, 1, 1, 0, 1, 0, 1, 1),
    (3, 4, 2, 3, 1, 1, 1, 2, 1, 2, 1),
]


@pytest.mark.parametrize(("window", "divisor"), list(itertools.product(WINDOWS, range(3))))
def test_each_plain_operator_equals_its_kernel(device, window, divisor):
    def both(kernel, tensors, *rest):
        result = kernel(tensors, *rest)
        torch.testing.assert_close(kernel.plain(*tensors, *rest), result, rtol=0, atol=1e-11)
        return result

    input, depth = (tensor.detach() for tensor in scene(device, 2, 8, 11, torch.float64))
    depth[0, 0, 4, 4], depth[1, 0, 5, 5] = torch.inf, -torch.inf
    sources, decay = (depth[:, 0], depth.new_tensor(3.0)), Decay(0.0, 0.0, window)
    taps = both(similarity, sources, decay, divisor)
    for given in (taps, None):
        both(similarity_backward, (torch.randn_like(taps), given, *sources), decay, True, True)

    weight = None if divisor else torch.randn(6, 8, *window[:2]).to(input)
    bias = None if divisor else torch.randn(6).to(input)
    conv = Conv(window, 16 if divisor else 2, True, False)
    output = both(conv_forward, (input, taps, weight, bias), conv)
    wanted = (True, True, not divisor, not divisor)
    both(conv_backward, (torch.randn_like(output), input, taps, weight), conv, *wanted)


@pytest.fixture
def no_kernels(device, monkeypatch):
    """A GPU with a CPU-only build, or a CPU that stands in for such a device."""
    warn.already_given.clear()
    monkeypatch.setattr(_C, "with_cuda", False)
    if device == "cpu":
        monkeypatch.setattr(dispatch, "has_kernels", lambda tensor: False)
    return device


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_device_without_kernels_is_right_and_warns_once(no_kernels, dtype):
    network = Network().to(no_kernels, dtype, memory_format=torch.channels_last)
    with pytest.warns(UserWarning, match="plain PyTorch does the work") as caught:
        for _ in range(2):
            check_training(network, network, *scene(no_kernels, dtype=dtype), dtype)
    (message,) = [str(w.message) for w in caught if str(w.message).startswith("daconv")]
    assert ("--no-build-isolation" in message) == (no_kernels == "cuda")


def test_a_real_back_end_without_kernels():
    """PyTorch's lazy-tensor device stands for MPS and the like."""
    backend = pytest.importorskip("torch._lazy.ts_backend")
    backend.init()
    warn.already_given.clear()
    network = Network().to("lazy")
    with pytest.warns(UserWarning, match="no kernels for lazy"):
        check_training(network, network, *scene("lazy"))
    assert daconv.kernel_family(scene("lazy")[0], network.weight) == "plain"
