"""Export, AOTInductor, ONNX, CUDA graphs and inference mode."""

import pytest
import torch
from torch.export import Dim

from support.network import (
    Network,
    assert_close,
    check_training,
    check_values,
    defined,
    expected_results,
    gradients,
    loss,
    scene,
)

ANY_SIZE = [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}] * 2
OTHER_SIZES = [(3, 14, 11), (1, 8, 7)]


def export(network, device, **options):
    inputs = tuple(tensor.detach() for tensor in scene(device))
    return torch.export.export(network, inputs, dynamic_shapes=tuple(ANY_SIZE), **options)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_trains(device, strict, tmp_path):
    torch.export.save(export(Network().to(device), device, strict=strict), tmp_path / "network.pt2")
    program = torch.export.load(tmp_path / "network.pt2")
    for module in (program.module(), program.run_decompositions().module()):
        check_training(module, module, *scene(device, *OTHER_SIZES[0]))


@pytest.mark.slow
def test_an_exported_program_follows_autocast_and_transforms(device):
    program = export(Network().to(device), device)
    module = program.module()
    with torch.autocast(device, torch.bfloat16):
        check_training(module, module, *scene(device, dtype=torch.bfloat16), torch.bfloat16)

    inputs, parameters = scene(device), dict(module.named_parameters())
    tangents = tuple(map(torch.randn_like, inputs))
    expected = torch.func.jvp(lambda *inputs: defined(parameters, *inputs), inputs, tangents)
    for form in (module, program.run_decompositions().module()):
        assert_close(torch.func.jvp(form, inputs, tangents), expected)


@pytest.mark.slow
def test_aot_inductor(device, tmp_path):
    network = Network().to(device)
    package = torch._inductor.aoti_compile_and_package(
        export(network, device), package_path=str(tmp_path / "network.pt2")
    )
    inputs = scene(device, *OTHER_SIZES[0])
    check_values(torch._inductor.aoti_load_package(package)(*inputs), network, *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["module", "program"])
def test_onnx_in_standard_operators_at_any_size(device, source):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    network = Network().to(device).eval()
    if source == "module":
        inputs = tuple(tensor.detach() for tensor in scene(device))
        program = torch.onnx.export(network, inputs, dynamic_shapes=ANY_SIZE, verbose=False)
    else:
        program = torch.onnx.export(export(network, device), verbose=False)
    model = program.model_proto
    assert {node.domain for node in model.graph.node} == {""} and not model.functions

    session = onnxruntime.InferenceSession(model.SerializeToString())
    for size in OTHER_SIZES:
        input, depth = (tensor.detach() for tensor in scene("cpu", *size))
        depth[:, :, 4, 1], depth[:, :, 5, 5] = torch.inf, -torch.inf
        outputs = session.run(None, {"input": input.numpy(), "depth": depth.numpy()})
        check_values([torch.from_numpy(output) for output in outputs], network, input, depth)


def test_a_training_step_in_a_cuda_graph(cuda):
    def step(network):
        outputs = network(input, depth)
        return outputs, gradients(loss(outputs), dict(network.named_parameters()), input, depth)

    input, depth = scene(cuda)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(Network().to(cuda))
    torch.cuda.synchronize()

    # Another network, so that its layers' first call is the captured one.
    network, graph = Network().to(cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        results = step(network)
    for _ in range(2):
        with torch.no_grad():
            for static, fresh in zip((input, depth), scene(cuda), strict=True):
                static.copy_(fresh)
            network.conv.log_alpha -= 0.5
        graph.replay()
        assert_close(results, expected_results(dict(network.named_parameters()), input, depth))


def test_inference_mode_and_then_training(device):
    network = Network().to(device)
    with torch.inference_mode():
        inputs = [tensor.detach() for tensor in scene(device)]
        outputs = network(*inputs)
    assert all(output.is_inference() for output in outputs)
    check_values(outputs, network, *(tensor.clone() for tensor in inputs))
    check_training(network, network, *scene(device))
