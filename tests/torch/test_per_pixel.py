"""The per-pixel operators under PyTorch's features, and what they refuse."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jvp, vmap
from torch.utils.flop_counter import FlopCounterMode

import daconv
from harness import definition
from harness.differential import check, check_all
from harness.local_cases import LocalCase, TransposedCase
from harness.memory import peak_bytes, size_in_bytes
from support.network import assert_close, loss

OURS = daconv.local_filter2d, daconv.local_dot2d, daconv.weighted_conv_transpose2d
DEFINED = definition.local_filter, definition.local_dot, definition.weighted_conv_transpose
SMALL = {"dtype": torch.float64, "shape": (2, 4, 4, 5)}
CASES = {
    "filter": LocalCase(groups=2, upsample=2, kernel=(2, 3), padding_mode="reflect", **SMALL),
    "dot": LocalCase("dot", groups=2, stride=(1, 2), padding=1, dilation=(2, 1), **SMALL),
    "transposed": TransposedCase(out_channels=2, groups=2, stride=2, **SMALL),
}


class Upsampler(nn.Module):
    def __init__(self, operators=OURS):
        super().__init__()
        self.operators = operators

    def forward(self, coarse, fine, weight):
        local_filter, local_dot, transposed = self.operators
        dots = local_dot(fine, coarse, (3, 2), groups=2, upsample=2, padding_mode="replicate")
        strided = local_dot(coarse, fine, 3, 2, 1)
        return (
            local_filter(coarse, dots, (3, 2), upsample=2),
            local_filter(fine, strided, 3, 2, 1),
            transposed(coarse, strided[:, 0], weight, weight[:, 0, 0, 0], 2, 1, 1, groups=2),
        )


def arguments(device, batch=2, height=4, width=5):
    shapes = (batch, 4, height, width), (batch, 4, 2 * height, 2 * width), (4, 2, 3, 3)
    return tuple(torch.randn(shape, device=device, requires_grad=True) for shape in shapes)


def assert_trains_as_defined(model, tensors):
    def results(model):
        outputs = model(*tensors)
        return outputs, torch.autograd.grad(loss(outputs), tensors)

    assert_close(results(model), results(Upsampler(DEFINED)))


@pytest.mark.parametrize("checker", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("name", CASES)
def test_derivatives(device, name, checker):
    case = CASES[name].but(device=device)
    tensors = case.tensors()
    leaves = [tensors[key].requires_grad_() for key in case.gradients]

    def function(*values):
        return case.forward(dict(zip(case.gradients, values, strict=True)))

    forward_mode = "check_forward_ad" if checker is gradcheck else "check_fwd_over_rev"
    assert checker(
        function, leaves, fast_mode=True, check_batched_grad=True, **{forward_mode: True}
    )


def test_third_order(device):
    tensors = [tensor.detach().double().requires_grad_() for tensor in arguments(device)]

    def third(model):
        value = loss(model(*tensors))
        for _ in range(3):
            grads = torch.autograd.grad(value, tensors, create_graph=True)
            value = sum(part.square().mean().log() for part in grads)
        return grads

    assert_close(third(Upsampler()), third(Upsampler(DEFINED)), torch.float64)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compile_with_dynamic_shapes(device, backend):
    if (device, backend) == ("cpu", "inductor"):
        pytest.skip("its C++ takes a minute to compile")
    torch.compiler.reset()
    model = torch.compile(Upsampler(), backend=backend, fullgraph=True, dynamic=True)
    assert_trains_as_defined(model, arguments(device, 5, 6, 7))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_as_defined(model, arguments(device, 3, 9, 8))


def exported(device):
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    tensors = tuple(tensor.detach() for tensor in arguments(device, 5, 6, 7))
    return torch.export.export(Upsampler(), tensors, dynamic_shapes=(free, free, None))


@pytest.mark.slow
def test_export(device):
    file = io.BytesIO()
    torch.export.save(exported(device), file)
    assert_trains_as_defined(torch.export.load(file).module(), arguments(device, 3, 9, 8))


@pytest.mark.slow
def test_onnx_with_dynamic_shapes():
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    tensors = tuple(tensor.detach() for tensor in arguments("cpu", 5, 6, 7))
    model = torch.onnx.export(
        Upsampler().eval(), tensors, dynamic_shapes=(free, free, None), verbose=False
    ).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    session = runtime.InferenceSession(model.SerializeToString())
    tensors = arguments("cpu", 3, 9, 8)
    feed = {i.name: t.detach().numpy() for i, t in zip(session.get_inputs(), tensors, strict=True)}
    outputs = [torch.from_numpy(output) for output in session.run(None, feed)]
    assert_close(outputs, Upsampler(DEFINED)(*tensors))


def test_func_transforms(device):
    tensors = tuple(tensor.detach() for tensor in arguments(device))

    def transformed(model):
        def sample_loss(coarse, fine, weight):
            return loss(model(coarse[None], fine[None], weight))

        by_sample = vmap(grad(sample_loss, (0, 1, 2)), (0, 0, None))(*tensors)
        return by_sample, jvp(model, tensors, tuple(tensor.cos() for tensor in tensors))

    assert_close(transformed(Upsampler()), transformed(Upsampler(DEFINED)))


@pytest.mark.parametrize("name", ["local_filter", "local_spread", "local_dot", "conv_transpose"])
def test_opcheck(device, name):
    coarse, fine, weight = arguments(device)
    filters = torch.randn(2, 2, 9, 8, 10, device=device, requires_grad=True)
    taps = torch.randn(2, 9, 4, 5, device=device, requires_grad=True)
    window = [3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 0]
    given = {
        "local_filter": (coarse, filters, window, 2, True),
        "local_spread": (fine, filters, coarse.detach(), window, 2, True),
        "local_dot": (fine, coarse, window, 2, 2, True),
        "conv_transpose": (coarse, taps, weight, None, window, 2, True, False, [0, 0]),
    }[name]
    operator = getattr(torch.ops.daconv, name).default
    torch.library.opcheck(
        operator, given, test_utils=("test_schema", "test_faketensor", "test_autograd_registration")
    )

    # Nor may a direct call take tensors that do not go together.
    for place, tensor in enumerate(given):
        for wrong in (
            (tensor[None], tensor[..., 1:], tensor.int()) if torch.is_tensor(tensor) else ()
        ):
            with pytest.raises((ValueError, RuntimeError), match=r"^daconv: "):
                operator(*given[:place], wrong.detach(), *given[place + 1 :])


def test_autocast(device):
    """The transposed convolution is cast. The others follow their input, as pooling does."""
    coarse, fine, weight = arguments(device)
    with torch.autocast(device, torch.bfloat16):
        outputs = Upsampler()(coarse, fine.bfloat16(), weight)
    assert [output.dtype for output in outputs] == [torch.float32, torch.bfloat16, torch.bfloat16]
    assert_close(outputs, Upsampler(DEFINED)(coarse, fine.bfloat16(), weight), torch.bfloat16)


@pytest.mark.parametrize("padding_mode", ["zeros", "reflect"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_output_has_the_inputs_layout(device, layout, padding_mode):
    input = arguments(device)[0].contiguous(memory_format=layout)
    filters = torch.randn(2, 1, 9, 4, 5, device=device)
    output = daconv.local_filter2d(input, filters, 3, padding_mode=padding_mode)
    assert output.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "options", [(2, 1, 1, 2, 1), (1, 3, (2, 0), 2, 3), ((3, 1), 0, 0, 1, 1)], ids=str
)
def test_ones_give_pytorchs_transposed_convolution(device, layout, options):
    input, _, weight = (t.contiguous(memory_format=layout) for t in arguments(device))
    stride, padding, output_padding, groups, dilation = options
    bias, ones = torch.randn(2 * groups, device=device), torch.ones(2, 9, 4, 5, device=device)
    with FlopCounterMode(display=False) as theirs:
        expected = F.conv_transpose2d(input, weight, bias, *options)
    with FlopCounterMode(display=False) as ours:
        output = daconv.weighted_conv_transpose2d(
            input, ones, weight, bias, stride, padding, output_padding, dilation, groups
        )
    torch.testing.assert_close(output, expected)
    assert output.is_contiguous(memory_format=layout)
    assert output_padding == (2, 0) or ours.get_total_flops() == theirs.get_total_flops()


@pytest.mark.parametrize("name", CASES)
def test_unbatched_and_empty(device, name):
    case = CASES[name].but(device=device)
    tensors = case.tensors()
    first = {key: t if key in ("weight", "bias") else t[0] for key, t in tensors.items()}
    torch.testing.assert_close(case.forward(first), case.forward(tensors)[0])
    check(case.but(shape=(0, *case.shape[1:])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_expanded_filters(device, dtype):
    case = LocalCase("filter", device, dtype, shape=(2, 32, 9, 12), kernel=5, groups=2, whole=True)
    tensors = case.tensors()
    taps = tensors["taps"]
    for source in (taps[:1, :1], taps[..., :1, :1], taps[:, :, :1]):
        check(case, tensors | {"taps": source.expand_as(taps)})
    check_all([case.but(layout=layout, table_layout="transposed") for layout in ("nchw", "nhwc")])


@pytest.mark.parametrize("table_layout", ["nchw", "nhwc", "stepped_nchw"])
def test_filters_are_not_copied(device, table_layout):
    case = LocalCase(
        "filter",
        device,
        torch.bfloat16,
        shape=(2, 16, 96, 128),
        kernel=7,
        table_layout=table_layout,
    )
    tensors = case.tensors()
    results = size_in_bytes(case.run(tensors).values())
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # each has its own scratch memory
    try:
        assert (
            peak_bytes(lambda: case.run(tensors), device) - results
            < size_in_bytes([tensors["taps"]]) / 4
        )
    finally:
        torch.set_num_threads(threads)


IMAGE, FILTERS, TAPS = torch.ones(2, 4, 5, 6), torch.ones(2, 2, 9, 5, 6), torch.ones(2, 9, 5, 6)
GOOD = {
    daconv.local_filter2d: {"input": IMAGE, "filters": FILTERS, "kernel_size": 3},
    daconv.local_dot2d: {"query": IMAGE, "key": IMAGE, "kernel_size": 3},
    daconv.weighted_conv_transpose2d: {
        "input": IMAGE,
        "tap_weights": TAPS,
        "weight": torch.ones(4, 3, 3, 3),
    },
}
FILTER, DOT, TRANSPOSED = GOOD


@pytest.mark.parametrize(
    ("function", "change", "error", "words"),
    [
        (FILTER, {"filters": TAPS}, ValueError, r"\(2, G, 9, 5, 6\).* not \(2, 9, 5, 6\)"),
        (FILTER, {"filters": torch.ones(2, 3, 9, 5, 6)}, ValueError, "G divides"),
        (FILTER, {"filters": FILTERS.int()}, TypeError, "filters must be float"),
        (FILTER, {"filters": FILTERS.to("meta")}, ValueError, "filters is on meta"),
        (FILTER, {"upsample": 2}, ValueError, r"\(2, G, 9, 10, 12\)"),
        (FILTER, {"upsample": 2, "dilation": 2}, ValueError, "cannot be combined"),
        (FILTER, {"upsample": 2, "stride": 2, "padding": 1}, ValueError, "cannot be combined"),
        (FILTER, {"upsample": 2.0}, TypeError, "upsample must be an integer"),
        (FILTER, {"upsample": 0}, ValueError, "upsample must be at least 1"),
        (FILTER, {"stride": 2}, ValueError, "'same' needs stride 1"),
        (FILTER, {"padding_mode": "constant"}, ValueError, "padding_mode"),
        (DOT, {"query": IMAGE[:, :2]}, ValueError, r"query must have shape \(2, 4, 5, 6\)"),
        (DOT, {"query": IMAGE.double()}, TypeError, "query is torch.float64"),
        (DOT, {"key": None}, TypeError, "key must be a tensor"),
        (DOT, {"groups": 3}, ValueError, "groups=3"),
        (DOT, {"kernel_size": 11, "padding_mode": "reflect"}, ValueError, "reflect"),
        (TRANSPOSED, {"tap_weights": TAPS[:, :4]}, ValueError, r"\(2, 9, 5, 6\)"),
        (
            TRANSPOSED,
            {"weight": torch.ones(3, 4, 3, 3)},
            ValueError,
            r"weight must have shape \(4,",
        ),
        (TRANSPOSED, {"bias": torch.ones(4)}, ValueError, r"bias must have shape \(3,\)"),
        (TRANSPOSED, {"output_padding": 1}, ValueError, "output_padding"),
        (TRANSPOSED, {"padding": 4}, ValueError, "leaves no output"),
        (TRANSPOSED, {"padding": "same"}, TypeError, "padding"),
        (TRANSPOSED, {"groups": 3}, ValueError, "groups=3"),
    ],
)
def test_wrong_arguments_are_named(function, change, error, words):
    with pytest.raises(error, match=f"^daconv: .*{words}"):
        function(**GOOD[function] | change)
