"""torch.compile, the operators' registration, and tensors without data."""

import shutil
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.func import functional_call, grad, jvp, vmap

import daconv
from daconv._ops import dispatch
from harness.settings import tf32
from support.network import (
    OPERATORS,
    Network,
    assert_close,
    check_training,
    check_values,
    defined,
    loss,
    scene,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_compiler():
    """So that every test traces daconv, whatever an earlier run has left on disk."""
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def test_inductor_compiles_once_for_every_size(device):
    network = Network().to(device)
    compiled = torch.compile(network, fullgraph=True, dynamic=True)
    check_training(compiled, network, *scene(device, 5, 9, 12))
    with torch.compiler.set_stance("fail_on_recompile"):
        check_training(compiled, network, *scene(device, 4, 14, 11))


def test_reduce_overhead(device):
    network = Network().to(device)
    compiled = torch.compile(network, fullgraph=True, dynamic=True, mode="reduce-overhead")
    torch._dynamo.utils.counters.clear()
    for _ in range(4):  # warm up, record and replay
        torch.compiler.cudagraph_mark_step_begin()
        check_training(compiled, network, *scene(device, 5, 9, 12))
    assert device == "cpu" or not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_autocast_channels_last_and_a_padding_mode(device):
    network = Network("reflect").to(device, memory_format=torch.channels_last)
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)

    def run(input, depth):
        with torch.autocast(device, torch.bfloat16):
            outputs, eager = compiled(input, depth), network(input, depth)
        assert [(t.dtype, t.stride()) for t in outputs] == [(t.dtype, t.stride()) for t in eager]
        return outputs

    check_training(run, network, *scene(device), torch.bfloat16, "reflect")


def test_autocast_in_inference_mode(device):
    network, inputs = Network().to(device), scene(device, dtype=torch.bfloat16)
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        outputs = torch.compile(network, backend="aot_eager", fullgraph=True)(*inputs)
    check_values(outputs, network, *inputs, torch.bfloat16)


def test_functions_whose_every_argument_is_dynamic(device):
    def run(input, depth, weight, stride, alpha, missing):
        options = {"alpha": alpha, "missing": missing}
        return (
            daconv.depth_aware_conv2d(input, depth, weight, None, stride, stride, **options),
            daconv.depth_aware_conv2d(input[0], depth[0, 0], weight, padding="same", **options),
            daconv.depth_aware_avg_pool2d(input, depth, 3, stride, **options),
        )

    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=True)
    for kernel, *options in [(3, 2, 8.3, 0.0), (2, 3, 0.5, 7.0)]:
        arguments = *scene(device), torch.randn(4, 16, kernel, kernel, device=device), *options
        assert_close(compiled(*arguments), run(*arguments))


def test_a_change_of_the_tf32_setting_reaches_a_compiled_layer():
    def backend(graph, inputs):
        (call,) = torch.fx.experimental.proxy_tensor.make_fx(graph)(*inputs).graph.find_nodes(
            op="call_function", target=torch.ops.daconv.depth_conv_forward.default
        )
        seen.append(call.args[-1])
        return graph

    seen = []
    compiled = torch.compile(Network().strided, backend=backend, fullgraph=True)
    for allowed in (True, False, True):
        with tf32(allowed):
            compiled(*scene("cpu"))
    assert seen == [True, False]


def test_the_cache_key_follows_the_sources(tmp_path):
    source = Path(dispatch.__file__).parent
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    program = torch.export.export(Network().strided, scene("cpu"))
    (call,) = program.graph.find_nodes(
        op="call_function", target=torch.ops.daconv.depth_aware.default
    )
    assert call.args[-1] == dispatch.fingerprint(tmp_path)
    with (tmp_path / "convolution.py").open("a") as file:
        file.write("# changed\n")
    assert call.args[-1] != dispatch.fingerprint(tmp_path)


def test_transforms_inside_a_compiled_function(device):
    network, (input, depth) = Network().to(device), scene(device)
    parameters = {name: value.detach() for name, value in network.named_parameters()}
    inputs = input.detach(), depth.detach()
    tangents = tuple(map(torch.randn_like, inputs))

    def transformed(model):
        def sample_loss(parameters, input, depth):
            return loss(model(parameters, input[None], depth[None]))

        return (
            vmap(grad(sample_loss), (None, 0, 0))(parameters, *inputs),
            jvp(lambda *inputs: model(parameters, *inputs), inputs, tangents),
        )

    def ours():
        return transformed(lambda parameters, *inputs: functional_call(network, parameters, inputs))

    assert_close(torch.compile(ours, backend="aot_eager", fullgraph=True)(), transformed(defined))


@pytest.mark.parametrize("pooling", [False, True])
@pytest.mark.parametrize(
    "name", sorted({*OPERATORS, "depth_aware", "depth_bias"} - {"depth_bias_add_"})
)
def test_opcheck(device, name, pooling):
    def random(*shape):
        return torch.rand(shape, device=device, requires_grad=True)

    window = [3, 2, 2, 1, 1, 1, 1, 1, 1, 1, int(pooling)]
    taps, grad_taps = (random(2, 6, 4 if pooling else 3, 8) for _ in range(2))
    input, depth, alpha = random(2, 4, 6, 7), random(2, 6, 7), random()
    weight, bias, groups = (None, None, 4) if pooling else (random(4, 2, 3, 2), random(4), 2)
    grad_output = random(2, 4, *taps.shape[2:])
    table, conv = (alpha, 0.0, None, window), (window, groups, pooling, False)
    wanted = (True, True, not pooling, not pooling)
    fused = (depth, *table, int(pooling), *conv[1:])
    gain = None if pooling else torch.rand(4, device=device)
    biased = (depth, random(4, 4, 3, 2), gain, None, window, pooling, False)
    arguments = {
        "similarity": (depth, *table, int(pooling)),
        "similarity_backward": (
            grad_taps,
            taps if pooling else None,
            depth,
            *table,
            True,
            not pooling,
        ),
        "conv_forward": (input, taps, weight, bias, *conv),
        "conv_backward": (grad_output, input, taps, weight, *conv, *wanted),
        "depth_conv_forward": (input, weight, bias, *fused),
        "depth_conv_backward": (grad_output, input, weight, *fused, *wanted),
        "depth_bias_forward": (grad_output, *biased),
        "depth_bias_backward": (grad_output, *biased, True, not pooling),
        "depth_bias": (grad_output, *biased[:-2], False),
        "depth_aware": (input, depth, weight, bias, *table, groups, int(pooling), False),
    }[name]
    results = torch.library.opcheck(getattr(torch.ops.daconv, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def layouts(network, input, depth):
    outputs = network(input, depth)
    grads = torch.autograd.grad(loss(outputs), [input, depth, *network.parameters()])
    return [(t.shape, t.dtype, t.stride()) for t in outputs], [(t.shape, t.dtype) for t in grads]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_meta_and_fake_tensors_look_like_real_ones(device, layout):
    def build(device):
        with torch.device(device):
            input = torch.rand(2, 16, 8, 11).contiguous(memory_format=layout).requires_grad_()
            return Network(), input, torch.ones(2, 1, 8, 11, requires_grad=True)

    expected = layouts(*build(device))
    assert layouts(*build("meta")) == expected
    with FakeTensorMode():
        assert layouts(*build(device)) == expected
