"""Whole converted networks under torch.compile, torch.export and ONNX."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import daconv
from support.convertible import converted

pytestmark = pytest.mark.slow
FREE = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)


class Same(nn.Conv2d):
    def forward(self, input):
        return super().forward(F.pad(input, (input.size(3) % 2, 1, input.size(2) % 2, 1)))


class Decoding(nn.Module):
    """Padding that depends on the size, tokens, resizing, and a layer on two levels."""

    def __init__(self):
        super().__init__()
        self.stem, self.norm = Same(3, 4, 3, 2), nn.BatchNorm2d(4)
        self.mix, self.shared = nn.Linear(4, 4), nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, image):
        x = self.norm(self.stem(image))
        x = self.shared(self.mix(x.flatten(2).mT).mT.reshape(x.shape))
        return self.shared(F.interpolate(x, image.shape[2:], mode="bilinear"))


def pair(*size, device="cpu"):
    return torch.randn(2, 3, *size, device=device), 2 + 0.2 * torch.rand(2, 1, *size, device=device)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_leaves_no_trace(device, dynamic):
    net = converted(Decoding().to(device), "bias")
    twin, seen = copy.deepcopy(net), []
    net.mix.register_forward_hook(lambda module, args, output: seen.append(output))
    compiled = torch.compile(net, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    sizes = [(13, 18), (20, 15), (22, 26)] if dynamic else [(13, 18)]
    for inputs in [pair(*size, device=device) for size in sizes]:
        state = torch.get_rng_state()
        with torch._dynamo.config.patch(error_on_recompile=True):
            output = compiled(*inputs)
        torch.testing.assert_close(output, twin(*inputs))
        assert torch.equal(torch.get_rng_state(), state)
        assert len(seen) == 1 and seen.pop().isfinite().all()
    torch.testing.assert_close(net.state_dict(), twin.state_dict())


def test_use_depth_inside_and_outside_the_compiled_code():
    net, (image, depth) = converted(Decoding().eval(), "bias"), pair(13, 18)

    def inside(image, depth):
        with daconv.use_depth(depth):
            return net(image)

    outputs = [torch.compile(inside, fullgraph=True, backend="eager")(image, depth)]
    with daconv.use_depth(depth):
        outputs.append(torch.compile(net, fullgraph=True, backend="eager")(image))
    torch.testing.assert_close(outputs, [net(image, depth)] * 2)


def test_compiled_parts_one_after_another_are_an_error():
    net = converted(nn.Sequential(nn.Conv2d(3, 3, 3, 2), nn.Conv2d(3, 3, 3)), "bias")
    image, depth = pair(16, 16)
    with daconv.use_depth(depth), pytest.raises(ValueError, match="convert the module that"):
        torch.compile(lambda x: net[1](net[0](x)), backend="eager")(image)


class Breaking(nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.reads, self.a, self.b = reads, nn.Conv2d(3, 3, 3, 2), nn.Conv2d(3, 3, 3)

    def forward(self, image):
        x = self.a(image)
        torch._dynamo.graph_break()
        return self.b(x.flip(3) if self.reads and image.mean() > 0 else x)


@pytest.mark.parametrize("reads", [False, True])
def test_graph_breaks(reads):
    net, (image, depth) = converted(Breaking(reads), "bias"), pair(13, 18)
    compiled = torch.compile(copy.deepcopy(net), backend="eager")
    for shift in (1, -1, 1):
        torch.testing.assert_close(compiled(image + shift, depth), net(image + shift, depth))


def test_blocks_compiled_one_by_one_share_their_code():
    class Block(nn.Conv2d):
        pass

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = Block(3, 3, 3, padding=1)

        def forward(self, x):
            return x + self.conv(x)

    net, inputs = converted(nn.Sequential(*(Residual() for _ in range(12))), "bias"), pair(9, 11)
    for block in net:
        block.compile(fullgraph=True, backend="eager")
    expected = net(*inputs)
    torch.testing.assert_close(net(*inputs), expected)


@pytest.mark.parametrize("kind", ["bias", "paper"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_onnx(kind, dynamic):
    pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
    net = converted(Decoding().eval(), kind, "shared" if kind == "paper" else None)
    shapes = (FREE, FREE) if dynamic else None
    program = torch.onnx.export(net, pair(13, 18), dynamic_shapes=shapes, verbose=False)
    assert not {node.domain for node in program.model_proto.graph.node} - {""}
    for size in [(13, 18), (20, 15)][: 1 + dynamic]:
        inputs = pair(*size)
        torch.testing.assert_close(program(*inputs)[0], net(*inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_torchscript():
    scripted = torch.jit.script(nn.Sequential(nn.Conv2d(3, 3, 3, 2, 1)))
    net = converted(nn.Sequential(scripted, nn.Conv2d(3, 3, 3)), "bias")
    image, depth = pair(13, 18)
    expected = net[1](net[0](image), depth[..., ::2, ::2])
    torch.testing.assert_close([net(image, depth), net(image, depth)], [expected] * 2)
    net = converted(Decoding().eval(), "bias")
    traced = torch.jit.trace(net, pair(13, 18))
    torch.testing.assert_close(traced(image, depth), net(image, depth))
    with pytest.raises(RuntimeError, match="expanded size"):
        traced(*pair(14, 18))
