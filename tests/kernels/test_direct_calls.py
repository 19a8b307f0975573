"""torch.ops.daconv.* and daconv._C, which users can call without the Python layer's checks."""

import random
import re

import pytest
import torch

from daconv import _C
from harness import definition
from harness.cases import Case
from harness.differential import check
from support.network import OPERATORS

# Kernel, stride and dilation as pairs, the padding at top, left, bottom and right, and ceil_mode.
WINDOW = [3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 0]
SHAPES = {
    "input": (2, 4, 9, 11),
    "weight": (6, 4, 3, 3),
    "bias": (6,),
    "grad_output": (2, 6, 9, 11),
    "depth": (2, 9, 11),
    "alpha_tensor": (),
    "gain": (6,),
    "taps": (2, 9, 9, 11),
    "grad_taps": (2, 9, 9, 11),
}
VALUES = {"window": WINDOW, "groups": 1, "alpha": 1.0, "missing": None, "divisor": 0}
# The stable ABI does not keep the type of an error on every version of PyTorch.
REFUSALS = (ValueError, TypeError, RuntimeError)
# What a message may blame instead, where two arguments merely disagree.
BLAMED_FOR = {
    "input": "weight|taps|depth|grad_output|channels",
    "weight": "bias|grad_output|channels|kernel_size",
    "depth": "grad_taps|taps|alpha|input|grad_output|image",
    "grad_output": "weight|depth",
    "alpha_tensor": "alpha",
    "groups": "weight",
    "window": "kernel spans",
}


def good_arguments(operator, device):
    names = [argument.name for argument in operator.default._schema.arguments]
    tensors = {name: torch.rand(shape, device=device) for name, shape in SHAPES.items()}
    if "gain" in names:  # the depth bias takes a convolution's output
        tensors["input"], tensors["channels_last"] = tensors["grad_output"], False
    return {name: (tensors | VALUES).get(name, True) for name in names}


def spoiled(tensor, resizable):
    """Tensors that cannot stand in for this one."""
    yield tensor[None, None]
    yield tensor.to(torch.int32)
    yield tensor.to(torch.complex64)
    if resizable:
        return
    yield tensor.half()
    yield tensor.new_empty(0)
    for axis, size in enumerate(tensor.shape):
        yield tensor.narrow(axis, 0, size - 1)
    if tensor.is_cuda:
        yield tensor.cpu()


def assert_refused(function, arguments, **change):
    """By one of daconv's own checks, which names the argument."""
    ((key, value),) = change.items()
    shown = (value.shape, value.dtype, value.device) if torch.is_tensor(value) else value
    try:
        function(**arguments | change)
    except REFUSALS as error:
        blames = re.match(rf"daconv: .*\b({key}|{BLAMED_FOR.get(key, key)})\b", str(error))
        assert blames, f"{function} refused {key}={shown} with: {error}"
    else:
        pytest.fail(f"{function} accepted {key}={shown}", pytrace=False)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_refuse_wrong_tensors(device, name):
    operator = getattr(torch.ops.daconv, name)
    arguments = good_arguments(operator, device)
    operator(**arguments)
    for key in arguments.keys() & SHAPES.keys():
        for tensor in spoiled(arguments[key], resizable=(name, key) == ("similarity", "depth")):
            # The depth bias takes 16-bit images beside a float32 weight.
            if not (tensor.dtype == torch.half and "bias" in name and key.endswith("put")):
                assert_refused(operator, arguments, **{key: tensor})
    check(Case(device=device))


@pytest.mark.parametrize("name", [*OPERATORS, "family"])
def test_operators_refuse_wrong_numbers(device, name):
    operator = getattr(torch.ops.daconv, name)
    arguments = good_arguments(operator, device)
    windows = [[], WINDOW[:-1], [*WINDOW, 0], [30, *WINDOW[1:]]]
    for field in range(10):
        for value in [-1, -(2**63), 2**31, 2**32 + WINDOW[field], 2**63 - 1] + [0] * (field < 6):
            windows.append([*WINDOW[:field], value, *WINDOW[field + 1 :]])
    wrong = {
        "window": windows,
        "groups": [0, -1, 2, 3, 2**32 + 1],
        "alpha": [-1.0, float("nan"), float("inf")],
        "divisor": [-1, 3, 256],
    }
    for key in arguments.keys() & wrong.keys():
        for value in wrong[key]:
            assert_refused(operator, arguments, **{key: value})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_any_window_is_refused_or_computed(device, dtype):
    """Also windows that the public functions never make, with NaN all round the arguments."""
    rng, ops, accepted = random.Random(0), torch.ops.daconv, 0
    for _ in range(150):
        window = [rng.choice([1, 1, 2, 3, 5]) for _ in range(6)]
        window += [rng.choice([0, 0, 1, 4, 13]) for _ in range(4)] + [rng.randrange(2)]
        channels, groups = rng.choice([(3, 1), (16, 1), (8, 8)])
        shape = (2, channels, rng.randint(1, 9), rng.randint(1, 9))
        case = Case("conv", device, dtype, shape=shape, out_channels=8, groups=groups)
        tensors = case.but(kernel=tuple(window[:2]), padding="same").tensors()
        input, weight, depth = tensors["input"], tensors["weight"], tensors["depth"][:, 0]
        try:
            taps = ops.similarity(depth, None, 1.0, None, window, 0)
        except REFUSALS as error:
            assert str(error).startswith("daconv: the kernel spans"), window
            continue
        options = (window, groups, rng.random() < 0.5, False)
        output = ops.conv_forward(input, taps, weight, None, *options)
        grads = ops.conv_backward(output, input, taps, weight, *options, *[True] * 4)
        grads += ops.similarity_backward(grads[1], taps, depth, None, 1.0, None, window, True, True)
        assert all(result.isfinite().all() for result in (taps, output, *grads)), (case, window)
        accepted += 1
    assert accepted > 50


def plain_arguments(tensors, case):
    names = ("input", "depth", "bias", "weight")
    numbers = {name: getattr(case, name) for name in ("stride", "dilation", "padding", "alpha")}
    return {name: tensors[name] for name in names} | numbers


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_plain_calls_match_the_definition(device, dtype):
    names = ("input", "depth", "bias", "weight")
    case = Case("conv", device, dtype, stride=2, dilation=3, padding=1, alpha=0.5, wanted=names)
    tensors = case.tensors()
    arguments = plain_arguments(tensors, case).values()
    (output,) = _C.forward(*arguments)
    grads = _C.backward(tensors["grad_output"], *arguments)
    check(case, tensors, {"output": output} | dict(zip(names, grads, strict=True)))


def test_plain_calls_refuse_wrong_arguments(device):
    case = Case(device=device)
    tensors = case.tensors()
    forward = plain_arguments(tensors, case)
    backward = forward | {"grad_output": tensors["grad_output"]}
    for function, arguments in [(_C.forward, forward), (_C.backward, backward)]:
        for key in arguments.keys() & SHAPES.keys():
            good = arguments[key]
            for wrong in [good[None, None], good.to(torch.int32), good[..., :0], "text"]:
                assert_refused(function, arguments, **{key: wrong})
        for key in ("stride", "dilation", "padding", "alpha"):
            assert_refused(function, arguments, **{key: -1})
    expected = definition.conv(*(tensors[n] for n in ("input", "depth", "weight", "bias")), 1, 1)
    definition.assert_matches(_C.forward(**forward)[0], expected, 1e-5)


def test_an_unknown_family_is_refused():
    with pytest.raises(ValueError, match="sm70"):
        _C.force_family("sm70")
