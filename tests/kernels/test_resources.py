"""Size limits, running out of memory, leaks, and how memory grows."""

import gc
import mmap
from pathlib import Path

import pytest
import torch

import daconv
from daconv._ops import convolution
from harness.cases import Case
from harness.differential import check
from harness.memory import peak_bytes, size_in_bytes

STATM = Path("/proc/self/statm")


def stretched(device, *shape):
    return torch.ones((), device=device).expand(shape)


@pytest.mark.parametrize(
    ("input", "weight", "options"),
    [
        ((1, 1, 2**15, 2**15 + 1), (1, 1, 1, 1), {}),
        ((2**31, 1, 3, 3), (1, 1, 3, 3), {}),
        ((1, 1, 1, 2**32 + 5), (1, 1, 1, 1), {}),
        ((1, 2**16, 3, 3), (2**15, 2**16, 1, 1), {}),
        ((1, 1, 3, 3), (1, 1, 3, 3), {"padding": 2**20}),
        ((1, 1, 3, 3), (1, 1, 3, 3), {"stride": 2**32 + 1}),
    ],
    ids=["pixels", "batch", "width", "weights", "padding", "stride"],
)
def test_past_a_limit_nothing_large_is_allocated(device, input, weight, options):
    depth = stretched(device, input[0], 1, *input[2:])
    input, weight = stretched(device, *input), stretched(device, *weight)

    def refused():
        # PyTorch's version decides which of the two a native refusal becomes.
        with pytest.raises((ValueError, RuntimeError), match="over the limit"):
            daconv.depth_aware_conv2d(input, depth, weight, **options)

    assert peak_bytes(refused, device) < 2**20


def test_the_call_after_running_out_of_memory_works(device):
    image, weight = stretched(device, 1, 1, 1024, 1024), stretched(device, 2**28, 1, 1, 1)
    with pytest.raises(RuntimeError, match="out of memory"):
        daconv.depth_aware_conv2d(image, image, weight)  # a pebibyte
    check(Case(device=device))


@pytest.mark.parametrize(
    ("cause", "error"),
    [("out of memory", torch.OutOfMemoryError), ("an internal operation failed", RuntimeError)],
)
def test_a_cublas_failure_is_no_value_error(monkeypatch, cause, error):
    """No call makes cuBLAS fail on demand, so this raises what gather/gemm.cpp would."""

    def fail(*args):
        raise RuntimeError(f"daconv: CUDA error: {cause} in cuBLAS")

    monkeypatch.setattr(convolution.conv_forward, "op", fail)
    case = Case("weighted")
    with pytest.raises(error, match="cuBLAS") as caught:
        case.forward(case.tensors())
    assert caught.type is error


@pytest.mark.slow
def test_10000_training_steps_leak_nothing(device):
    if not STATM.exists():
        pytest.skip("reads the resident size from /proc")
    tensors = Case(device=device, shape=(1, 16, 6, 7)).tensors()
    input, depth = (tensors[name].requires_grad_() for name in ("input", "depth"))
    conv = daconv.DepthAwareConv2d(16, 16, 3, device=device, learn_alpha=True)
    pool = daconv.DepthAwareAvgPool2d(3, 1, 1)

    def usage_after(steps):
        for _ in range(steps):
            with torch.autocast(device, torch.bfloat16):
                conv(pool(input, depth), depth).sum().backward()
        gc.collect()
        on_gpu = torch.cuda.memory_allocated() if device != "cpu" else 0
        resident = int(STATM.read_text().split()[1]) * mmap.PAGESIZE
        return torch.tensor([on_gpu, resident, len(gc.get_objects())])

    before = usage_after(300)
    on_gpu, resident, objects = (usage_after(10_000) - before).tolist()
    assert on_gpu <= 0
    # Less than one tensor's bookkeeping a step. A GPU driver's queues also grow a little.
    assert resident < (2**21 if device == "cpu" else 2**23)
    assert objects < 100


def training_peak(case):
    """The peak of a training step, and the size of its results."""
    tensors = case.tensors()
    results = size_in_bytes(case.run(tensors).values())
    return peak_bytes(lambda: case.run(tensors), case.device), results


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (32, 1), (32, 32)])
def test_memory_grows_no_faster_than_the_batch(device, dtype, channels, groups):
    case = Case("conv", device, dtype, out_channels=32, groups=groups)
    one, ten = (training_peak(case.but(shape=(n, channels, 40, 48)))[0] for n in (1, 10))
    assert 0 < ten <= 11 * one


@pytest.mark.slow
def test_columns_are_never_built_whole(device):
    shape = (2, 32, 96, 128) if device == "cpu" else (8, 32, 240, 320)
    case = Case(device=device, family="gather", shape=shape, kernel=7, padding=3)
    peak, results = training_peak(case.but(wanted=("input", "weight", "bias")))
    columns = 49 * 4 * torch.Size(shape).numel()
    assert peak - results < columns / 4
