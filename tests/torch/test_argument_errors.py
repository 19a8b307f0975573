"""A bad argument gets an error that names it and its value."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import daconv

ones = torch.ones
INPUT = [
    ({"input": ones(9, 11)}, ValueError, ["input", "(9, 11)"]),
    ({"input": ones(2, 0, 9, 11)}, ValueError, ["input", "(2, 0, 9, 11)"]),
    ({"input": ones(2, 4, 9, 11).long()}, TypeError, ["input", "int64"]),
    ({"input": [1.0]}, TypeError, ["input", "list"]),
    ({"stride": 0}, ValueError, ["stride", "0"]),
    ({"stride": 1.5}, TypeError, ["stride", "1.5"]),
    ({"stride": 1.0}, TypeError, ["stride", "1.0"]),
    ({"padding": (0, 0.0)}, TypeError, ["padding", "0.0"]),
    ({"stride": (1, 1, 1)}, ValueError, ["stride", "(1, 1, 1)"]),
    ({"padding": (1, -1)}, ValueError, ["padding", "(1, -1)"]),
]
DEPTH = [
    ({"depth": ones(2, 3, 9, 11)}, ValueError, ["depth", "(2, 3, 9, 11)"]),
    ({"depth": ones(2, 9, 11).to(torch.uint16)}, TypeError, ["uint16", "metres", "/ 1000"]),
    ({"depth": None}, TypeError, ["depth", "NoneType"]),
    ({"alpha": -1}, ValueError, ["alpha", "-1"]),
    ({"alpha": math.nan}, ValueError, ["alpha", "nan"]),
    ({"alpha": math.inf}, ValueError, ["alpha", "inf"]),
    ({"alpha": "8"}, TypeError, ["alpha", "'8'"]),
    ({"alpha": ones(2)}, ValueError, ["alpha", "(2,)"]),
    ({"alpha": ones(1, device="meta")}, ValueError, ["alpha", "meta"]),
    ({"missing": "nan"}, TypeError, ["missing", "'nan'"]),
]
DEPTH_BESIDE_INPUT = [
    ({"depth": ones(2, 1, 4, 5)}, ValueError, ["(2, 1, 4, 5)", "(2, 4, 9, 11)"]),
    ({"depth": ones(1, 1, 9, 11)}, ValueError, ["(1, 1, 9, 11)", "(2, 4, 9, 11)"]),
    ({"depth": ones(9, 11)}, ValueError, ["(9, 11)", "(2, 4, 9, 11)"]),
    ({"input": ones(4, 9, 11)}, ValueError, ["(2, 1, 9, 11)", "(4, 9, 11)"]),
    ({"depth": ones(2, 9, 11, device="meta")}, ValueError, ["depth", "meta"]),
]
FILTER = [
    ({"weight": ones(6, 4, 3)}, ValueError, ["weight", "(6, 4, 3)"]),
    ({"weight": ones(6, 3, 3, 3)}, ValueError, ["(6, 3, 3, 3)", "(2, 4, 9, 11)"]),
    ({"weight": ones(6, 4, 0, 3)}, ValueError, ["kernel_size", "0, 3"]),
    ({"weight": ones(6, 4, 3, 3).double()}, TypeError, ["weight", "float64", "float32"]),
    ({"weight": ones(6, 4, 3, 3, device="meta")}, ValueError, ["weight", "meta"]),
    ({"bias": ones(5)}, ValueError, ["bias", "(5,)", "(6,)"]),
    ({"bias": ones(6).half()}, TypeError, ["bias", "float16"]),
    ({"bias": True}, TypeError, ["bias", "bool"]),
    ({"groups": 4}, ValueError, ["groups=4", "6"]),
    ({"groups": 0}, ValueError, ["groups=0"]),
    ({"groups": 1.5}, TypeError, ["groups", "1.5"]),
    ({"groups": 1.0}, TypeError, ["groups", "1.0"]),
    ({"dilation": 0}, ValueError, ["dilation", "0"]),
    ({"dilation": 6}, ValueError, ["kernel spans 13", "9"]),
    ({"padding": "full"}, ValueError, ["padding", "'full'"]),
    ({"padding": "same", "stride": 2}, ValueError, ["same", "stride", "2"]),
]
KERNEL_SIZE = [
    ({"kernel_size": 0}, ValueError, ["kernel_size", "0"]),
    ({"kernel_size": 10}, ValueError, ["kernel spans 10", "9"]),
]
POOLING = [({"padding": 2}, ValueError, ["padding", "half", "2"])]
TAPS = [
    ({"tap_weights": ones(2, 9, 9, 11)}, ValueError, ["(2, 9, 9, 11)", "(2, 9, 7, 9)"]),
    ({"tap_weights": ones(2, 9, 7, 9).bool()}, TypeError, ["tap_weights", "bool"]),
    ({"tap_weights": ones(2, 9, 7, 9, device="meta")}, ValueError, ["tap_weights", "meta"]),
]
BIAS = [
    ({"depth": ones(2, 1, 8, 11)}, ValueError, ["(2, 1, 8, 11)", "(2, 4, 9, 11)", "stride (1, 1)"]),
    ({"depth": ones(2, 3, 9, 11)}, ValueError, ["depth", "(2, 3, 9, 11)"]),
    ({"depth": ones(1, 9, 11)}, ValueError, ["(1, 9, 11)", "(2, 4, 9, 11)"]),
    ({"depth": ones(2, 9, 11).bool()}, TypeError, ["depth", "bool"]),
    ({"depth": ones(2, 9, 11, device="meta")}, ValueError, ["depth", "meta"]),
    ({"weight": ones(6, 4, 3, 3)}, ValueError, ["(4, 4, kh, kw)", "(6, 4, 3, 3)"]),
    ({"weight": ones(4, 3, 3, 3)}, ValueError, ["(4, 4, kh, kw)", "(4, 3, 3, 3)"]),
    ({"weight": ones(4, 4, 3, 3).half()}, TypeError, ["weight", "float16", "float32"]),
    ({"missing": "nan"}, TypeError, ["missing", "'nan'"]),
]
GOOD = {
    "input": ones(2, 4, 9, 11),
    "depth": ones(2, 1, 9, 11),
    "weight": ones(6, 4, 3, 3),
    "tap_weights": ones(2, 9, 7, 9),
    "kernel_size": 3,
}
CALLS = {
    "depth_aware_conv2d": ("input depth weight", INPUT + DEPTH + DEPTH_BESIDE_INPUT + FILTER),
    "depth_aware_avg_pool2d": (
        "input depth kernel_size",
        INPUT + DEPTH + DEPTH_BESIDE_INPUT + KERNEL_SIZE + POOLING,
    ),
    "depth_bias2d": ("input depth", INPUT + BIAS),
    "depth_similarity": ("depth kernel_size", DEPTH + KERNEL_SIZE),
    "weighted_conv2d": ("input tap_weights weight", INPUT + FILTER + TAPS),
}


@pytest.mark.parametrize("name", CALLS)
def test_functions(device, name):
    def call(change):
        arguments = {key: GOOD[key] for key in required.split()}
        if name == "depth_bias2d":
            arguments |= {"weight": ones(4, 4, 3, 3), "padding": 1}
        arguments |= change
        for key, value in arguments.items():
            if torch.is_tensor(value) and not value.is_meta:
                arguments[key] = value.to(device)
        return getattr(daconv, name)(**arguments)

    required, faults = CALLS[name]
    expected = call({})  # a good call must not let a later bad one pass
    for change, kind, words in faults:
        with pytest.raises(kind) as error:
            call(change)
        assert all(word in str(error.value) for word in words), (list(change), str(error.value))
    assert torch.equal(call({}), expected)


@pytest.mark.parametrize(
    ("build", "pattern"),
    [
        (lambda: daconv.DepthAwareConv2d(4, 4, 3, alpha=0, learn_alpha=True), "alpha > 0, not 0"),
        (lambda: daconv.DepthAwareConv2d(4, 4, 3, alpha=-2), "alpha .* -2"),
        (lambda: daconv.DepthAwareConv2d(4, 4, 3, stride=0), "stride .* 0"),
        (lambda: daconv.DepthAwareConv2d(4, 4, 3, padding_mode="edge"), "padding_mode .*edge"),
        (lambda: daconv.DepthBias2d(0, 3), "channels .* 0"),
        (lambda: daconv.DepthBias2d(4, 3, gain=ones(3)), "gain .* 4"),
        (lambda: daconv.DepthBias2d(4, 3, gain=math.nan), "gain .* nan"),
        (lambda: daconv.DepthAwareAvgPool2d(3, padding=2), "padding .* 2"),
        (lambda: daconv.DepthAwareAvgPool2d(3, alpha=ones(3)), r"alpha .*\(3,\)"),
    ],
)
def test_layers_refuse_when_they_are_built(build, pattern):
    with pytest.raises(ValueError, match=pattern):
        build()


def test_running_out_of_memory_has_pytorchs_error_type(device):
    input, depth = (ones(1, device=device).expand(1, size, 2**10, 2**10) for size in (2**29, 1))
    with pytest.raises(torch.OutOfMemoryError):
        daconv.depth_aware_avg_pool2d(input, depth, 1)


def test_every_spelling_that_pytorch_accepts(device):
    numpy = pytest.importorskip("numpy")
    input, weight = torch.randn(2, 4, 9, 11, device=device), torch.randn(6, 2, 3, 3, device=device)
    depth, two = torch.rand(2, 9, 11, device=device), numpy.int64(2)
    for size in [2, (2,), [2, 1], two, (two, two), torch.Size([2, 2]), torch.tensor(2)]:
        for alpha in (0, numpy.float32(0), torch.tensor([[0]])):
            ours = daconv.depth_aware_conv2d(
                input, depth, weight, None, size, size, size, two, alpha=alpha
            )
            torch.testing.assert_close(ours, F.conv2d(input, weight, None, size, size, size, two))
        ours = daconv.depth_aware_avg_pool2d(input, depth, size, [], alpha=0)
        torch.testing.assert_close(ours, F.avg_pool2d(input, size, []))


@pytest.mark.slow
@pytest.mark.parametrize("checkout", [False, True])
def test_without_its_extension_the_package_imports_and_then_explains(tmp_path, checkout):
    no_extension = shutil.ignore_patterns("_C.*", "__pycache__")
    shutil.copytree(Path(daconv.__file__).parent, tmp_path / "daconv", ignore=no_extension)
    if checkout:
        (tmp_path / "csrc").mkdir()
    # An editable install would otherwise supply the extension.
    script = "import sys; sys.modules['daconv._C'] = None; import daconv; print('imported'); "
    result = subprocess.run(
        [sys.executable, "-c", script + "from daconv import DepthAwareConv2d"],
        cwd=tmp_path,
        env={key: value for key, value in os.environ.items() if key != "PYTHONSAFEPATH"},
        capture_output=True,
        text=True,
    )
    last_line = result.stderr.splitlines()[-1]
    assert result.stdout.strip() == "imported"
    assert last_line.startswith("ImportError: daconv could not load its extension")
    assert ("hides any installed copy" if checkout else "daconv doctor") in last_line
