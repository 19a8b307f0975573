"""What users do with an nn.Conv2d or nn.AvgPool2d works with these layers too."""

import copy
import io
import itertools
import math
import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.flop_counter import FlopCounterMode

import daconv
from daconv._ops.padding import pad_by_joining
from harness import definition
from support.network import Network, assert_close, check_training, loss, scene


def saved_and_loaded(network):
    file = io.BytesIO()
    torch.save(network, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, saved_and_loaded, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_a_copy_trains_on_its_own(device, duplicate):
    network, inputs = Network().to(device), scene(device)
    outputs = network(*inputs)
    twin = duplicate(network)
    network.conv.log_alpha.data.zero_()
    assert_close(twin(*inputs), outputs)
    check_training(twin, twin, *inputs)


def test_state_dicts_pass_both_ways(device):
    plain = nn.Conv2d(16, 4, 3, padding=1, device=device)
    layer = daconv.DepthAwareConv2d(16, 4, 3, padding=1, device=device, alpha=torch.tensor(2.0))
    layer.load_state_dict(plain.state_dict())
    input, depth = scene(device)
    expected = definition.conv(input, depth, plain.weight, plain.bias, padding=1, alpha=2.0)
    assert_close(layer(input, depth), expected)
    assert list(layer.state_dict()) == ["weight", "bias", "alpha"]
    plain.load_state_dict(daconv.DepthAwareConv2d(16, 4, 3, alpha=2.0).state_dict())
    assert list(Network().conv.state_dict()) == ["weight", "bias", "log_alpha"]
    assert not Network().pool.state_dict()


def test_initialisation_is_that_of_conv2d():
    torch.manual_seed(1)
    plain = nn.Conv2d(4, 6, 3)
    torch.manual_seed(1)
    layer = daconv.DepthAwareConv2d(4, 6, 3, learn_alpha=True)
    assert isinstance(layer, nn.Conv2d)
    assert torch.equal(layer.weight, plain.weight) and torch.equal(layer.bias, plain.bias)


def test_a_layer_built_on_the_meta_device_can_be_initialised(device):
    with torch.device("meta"):
        layer = daconv.DepthAwareConv2d(4, 6, 3, alpha=2.5, learn_alpha=True)
    layer.to_empty(device=device).reset_parameters()
    assert layer.current_alpha().item() == pytest.approx(2.5)


@pytest.mark.parametrize("built_on", ["cpu", "meta"])
@pytest.mark.parametrize("kind", ["conv", "pool"])
def test_a_tensor_alpha_survives_to_empty_and_loading(device, built_on, kind):
    def build(alpha):
        if kind == "pool":
            return daconv.DepthAwareAvgPool2d(3, alpha=torch.tensor(alpha))
        return daconv.DepthAwareConv2d(16, 4, 3, alpha=torch.tensor(alpha))

    trained = build(2.5).to(device)
    with torch.device(built_on):
        layer = build(4.0).to_empty(device=device)
    without_alpha = {key: value for key, value in trained.state_dict().items() if key != "alpha"}
    if built_on == "meta":  # there is no value to keep
        with pytest.raises(RuntimeError, match=r"Missing key.*alpha"):
            layer.load_state_dict(without_alpha)
    else:
        layer.load_state_dict(without_alpha)
        assert layer.alpha.item() == 4.0
    layer.load_state_dict(trained.state_dict())
    inputs = scene(device)
    assert torch.equal(layer(*inputs), trained(*inputs))


def test_a_parameter_as_alpha_is_trained(device):
    alpha = nn.Parameter(torch.tensor(3.0))
    pool, (input, depth) = daconv.DepthAwareAvgPool2d(3, alpha=alpha).to(device), scene(device)
    assert list(pool.parameters()) == [alpha]
    results = pool(input, depth), definition.pool(input, depth, 3, alpha=alpha)
    assert_close(*((result, torch.autograd.grad(loss([result]), alpha)) for result in results))


@pytest.mark.parametrize(
    "reparametrize",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_weight_parametrizations(device, reparametrize):
    layer = reparametrize(daconv.DepthAwareConv2d(16, 4, 3, device=device)).eval()
    input, depth = scene(device)
    leaves = [input, depth, *layer.parameters()]
    results = layer(input, depth), definition.conv(input, depth, layer.weight, layer.bias)
    assert_close(*((r, torch.autograd.grad(loss([r]), leaves, retain_graph=True)) for r in results))


def test_attributes_may_change_between_calls(device):
    layer, (input, depth) = daconv.DepthAwareConv2d(16, 4, 3, device=device), scene(device)
    options = {}
    changes = {"stride": (2, 1), "padding": [2, 2], "dilation": (2, 2), "alpha": 1.5, "missing": 0}
    for name, value in [*changes.items(), ("padding", (1, 1)), ("padding_mode", "circular")]:
        layer(input, depth)
        setattr(layer, name, value)
        options[name] = value
        expected = definition.conv(input, depth, layer.weight, layer.bias, **options)
        for _ in range(2):
            assert_close(layer(input, depth), expected)


def test_an_output_may_be_changed_in_place(device):
    network = Network().to(device)
    check_training(
        lambda *inputs: [t.mul_(2).mul_(0.5) for t in network(*inputs)], network, *scene(device)
    )


def test_flops_are_counted_as_for_pytorchs_layers(device):
    def count(module, *inputs):
        with FlopCounterMode(display=False) as counter:
            output = module(*inputs)
            forward = counter.get_total_flops()
            output.sum().backward()
        return forward, counter.get_total_flops()

    input, depth = scene(device)
    options = {
        "in_channels": 16,
        "out_channels": 8,
        "kernel_size": 3,
        "stride": 2,
        "device": device,
    }
    expected = count(nn.Conv2d(**options), input)
    assert count(daconv.DepthAwareConv2d(**options), input, depth.detach()) == expected
    assert expected[0] > 0
    assert count(daconv.DepthAwareAvgPool2d(3), input, depth) == count(nn.AvgPool2d(3), input)


def test_the_profiler_shows_readable_names(device):
    network, inputs = Network().to(device), scene(device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        for depth in (inputs[1], inputs[1].detach()):
            loss(network(inputs[0], depth)).backward()
    operators = ("depth_conv_forward", "depth_conv_backward", "similarity_backward")
    names = {"DepthAware", "DepthAwareBackward", *(f"daconv::{name}" for name in operators)}
    assert names <= {event.name for event in profiler.events()}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
def test_jit_trace(device):
    network = Network().to(device)
    check_training(torch.jit.trace(network, scene(device)), network, *scene(device, 3, 7, 10))


def test_repr():
    network = Network()
    assert repr(network.conv) == (
        "DepthAwareConv2d(16, 8, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1), "
        "alpha=8.3, missing=0.0, learn_alpha=True)"
    )
    assert repr(network.pool) == (
        "DepthAwareAvgPool2d(kernel_size=3, stride=2, padding=1, ceil_mode=True, "
        "count_include_pad=False, alpha=8.3, missing=0.0)"
    )


def test_type_hints_are_shipped():
    assert {"py.typed", "_C.pyi"} <= {file.name for file in Path(daconv.__file__).parent.iterdir()}


def in_layouts(tensor):
    channels_last = tensor.contiguous(memory_format=torch.channels_last)
    sliced = torch.cat([channels_last] * 2, 3)[..., : tensor.size(3)]
    return tensor, channels_last, sliced, tensor.mT.contiguous().mT


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(("channels", "groups"), [(8, 1), (8, 8), (1, 1)])
def test_outputs_have_pytorchs_memory_format(device, dtype, channels, groups):
    def is_nchw(output):
        assert output.is_contiguous() or output.is_contiguous(memory_format=torch.channels_last)
        return output.is_contiguous()

    inputs = in_layouts(torch.randn(2, channels, 6, 7).to(device, dtype))
    weights = in_layouts(torch.randn(8, channels // groups, 3, 3).to(device, dtype))[:2]
    depth = torch.rand(2, 6, 7, device=device)
    for input, weight in itertools.product(inputs, weights):
        ours = daconv.depth_aware_conv2d(input, depth, weight, groups=groups)
        assert is_nchw(ours) == is_nchw(F.conv2d(input, weight, groups=groups)), (
            f"input strides {input.stride()}, weight strides {weight.stride()}"
        )
        pooled = daconv.depth_aware_avg_pool2d(input, depth, 2)
        assert is_nchw(pooled) == is_nchw(F.avg_pool2d(input, 2)), input.stride()


@pytest.mark.parametrize("depth_shape", [(1, 9, 12), (9, 12)])
def test_unbatched_input(device, depth_shape):
    network, (input, depth) = Network().to(device), scene(device, batch=1)

    def run(input, depth):
        return [output[None] for output in network(input[0], depth.view(depth_shape))]

    check_training(run, network, input, depth)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("pads", [(0, 0), (2, 0), (1, 3)])
def test_padding_by_joining_is_pytorchs_padding(mode, pads):
    image = torch.randn(2, 3, 4, 5)
    assert torch.equal(pad_by_joining(image, 2, *pads, mode), F.pad(image, (0, 0, *pads), mode))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_modes_give_the_same_bits_every_time(device, mode):
    layer = daconv.DepthAwareConv2d(16, 4, 7, padding=3, padding_mode=mode, device=device)
    inputs = scene(device)
    torch._C._set_deterministic_algorithms(False)  # which would change how PyTorch pads
    first, *others = (torch.autograd.grad(loss([layer(*inputs)]), inputs) for _ in range(4))
    assert all(all(map(torch.equal, first, other)) for other in others)


def test_only_the_arguments_are_saved_for_backward(device):
    layer = daconv.DepthAwareConv2d(64, 4, 3, padding="same", device=device)
    input, depth = torch.randn(2, 64, 9, 12, device=device), scene(device)[1]
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: shapes.append(t.shape) or t, lambda t: t
    ):
        output = layer(input, depth)
    assert shapes == [input.shape, layer.weight.shape, (2, 9, 12)]
    results = output, definition.conv(input, depth, layer.weight, layer.bias, padding="same")
    assert_close(*(torch.autograd.grad(loss([r]), (depth, layer.weight)) for r in results))


def test_a_huge_alpha_keeps_the_centre_alone(device):
    input, depth = torch.randn(1, 2, 5, 5, device=device), torch.rand(1, 5, 5, device=device)
    for run in (lambda f: f(input), lambda f: torch.vmap(f)(input[None])[0]):
        output = run(lambda x: daconv.depth_aware_avg_pool2d(x, depth, 3, 1, alpha=math.exp(200)))
        assert torch.equal(output, input[:, :, 1:-1, 1:-1])
