"""Warnings come once, and only when there is something to warn of."""

import copy
import pickle
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import daconv
from daconv._ops import warn
from support.network import scene


@pytest.fixture(params=["conv", "pool"])
def make_layer(request, device):
    if request.param == "pool":
        return lambda size=3, **options: daconv.DepthAwareAvgPool2d(size, **options)
    return lambda size=3, **options: daconv.DepthAwareConv2d(16, 4, size, device=device, **options)


def messages(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [str(warning.message) for warning in caught if "daconv" in str(warning.message)]


def sensor_scene(device):
    """Millimetres of a slanted wall. Most neighbours repeat a value, and a third are holes."""
    depth = 2000.0 + 3 * (torch.arange(40) // 5) + 2 * (torch.arange(30)[:, None] // 4)
    depth[torch.rand(30, 40) < 0.3] = 0
    return torch.randn(1, 16, 30, 40, device=device), depth[None, None].to(device)


def test_float_millimetres_warn_once(make_layer, device):
    layer, inputs = make_layer(missing=0), sensor_scene(device)
    (message,) = messages(lambda: [layer(*inputs), layer(*inputs), copy.deepcopy(layer)(*inputs)])
    assert "collapsed" in message and "1000" in message


def test_centimetres_warn(make_layer, device):
    input, millimetres = sensor_scene(device)
    (message,) = messages(lambda: make_layer(missing=0)(input, millimetres / 10))
    assert "centimetres" in message


def test_the_look_outlasts_a_warm_up_on_flat_depth(make_layer, device):
    input, millimetres = sensor_scene(device)
    for warm_ups, count in [(1, 1), (7, 1), (8, 0)]:
        layer = make_layer(missing=0)
        for _ in range(warm_ups):
            assert messages(lambda: layer(input, torch.zeros_like(millimetres))) == []  # noqa: B023
        assert len(messages(lambda: layer(input, millimetres))) == count  # noqa: B023


def test_an_unpickled_layer_looks_again(make_layer, device):
    layer, (input, millimetres) = make_layer(missing=0), sensor_scene(device)
    layer(input, millimetres / 1000)
    assert b"daconv._" not in pickle.dumps(layer)
    assert len(messages(lambda: pickle.loads(pickle.dumps(layer))(input, millimetres))) == 1


@pytest.mark.parametrize("mark", [0.0, 1e10])
def test_holes_that_count_as_distances_warn(make_layer, device, mark):
    input, millimetres = sensor_scene(device)
    depth = (millimetres / 1000).masked_fill(millimetres == 0, mark)
    (message,) = messages(lambda: make_layer()(input, depth))
    assert "missing=0" in message
    assert messages(lambda: make_layer(missing=mark)(input, depth)) == []
    assert messages(lambda: make_layer(alpha=0)(input, depth)) == []


def test_depth_that_suits_alpha_does_not_warn(make_layer, device):
    input, millimetres = sensor_scene(device)
    for layer, depth in [
        (make_layer(missing=0), millimetres / 1000),
        (make_layer(missing=0, alpha=0.0083), millimetres),
        (make_layer(missing=0, alpha=torch.tensor([0.0083])), millimetres),
        (make_layer(alpha=0), millimetres),
        (make_layer(1), millimetres),
        (make_layer(), torch.full_like(millimetres, 2000)),
        (make_layer(), torch.full_like(millimetres, torch.nan)),
    ]:
        assert messages(lambda: layer(input, depth)) == []  # noqa: B023


def test_a_few_edges_in_flat_depth_do_not_warn(make_layer, device):
    """A rendered box before a wall: the only neighbours that differ lie across a true edge."""
    input, depth = sensor_scene(device)
    depth.fill_(4.0)[..., 10:20, 10:30] = 1.0
    assert messages(lambda: make_layer()(input, depth)) == []
    assert len(messages(lambda: make_layer()(input, depth * 1000))) == 1


@pytest.mark.parametrize(
    "first_call",
    [
        pytest.param(
            lambda f: torch.compile(f, backend="eager", fullgraph=True), marks=pytest.mark.slow
        ),
        lambda f: lambda input, depth: torch.vmap(f)(input[None], depth[None]),
        lambda f: lambda input, depth: f(input[:0], depth[:0]),
        make_fx,
    ],
    ids=["compile", "vmap", "empty batch", "make_fx"],
)
def test_the_look_waits_for_the_first_eager_call(make_layer, device, first_call):
    layer, inputs = make_layer(missing=0), sensor_scene(device)
    assert messages(lambda: first_call(lambda input, depth: layer(input, depth))(*inputs)) == []
    assert len(messages(lambda: layer(*inputs))) == 1


def test_only_the_first_call_reads_back(make_layer, device):
    class CountReads(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            reads[-1] += func.name() in ("aten::_local_scalar_dense", "aten::is_nonzero")
            return func(*args, **(kwargs or {}))

    layer, reads = make_layer(alpha=torch.tensor(2.0, device=device)), []
    for _ in range(3):
        inputs = scene(device)
        reads.append(0)
        with CountReads():
            layer(*inputs).sum().backward()
    assert reads == [1, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_depth_warns_once(make_layer, device, dtype):
    warn.already_given.clear()
    input, depth = scene(device)
    assert messages(lambda: make_layer()(input, depth)) == []
    (message,) = messages(lambda: [make_layer()(input, depth.to(dtype)) for _ in range(2)])
    assert str(dtype) in message and "cast_forward_inputs" in message
