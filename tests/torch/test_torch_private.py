"""Each private name of torch still does what daconv uses it for."""

import re
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import Function, forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import daconv
from daconv._ops import torch_private


def seen_inside(transform, question):
    answers = []
    transform(lambda tensor: answers.append(question(tensor)) or tensor.sum())(torch.ones(2, 2))
    return answers


def test_no_other_file_names_anything_private():
    private = re.compile(r"\b(torch|forward_ad)(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_\w")
    files = Path(daconv.__file__).parent.rglob("*.py")
    naming = [path.name for path in files if private.search(path.read_text(encoding="utf-8"))]
    assert naming == ["torch_private.py"]


def test_below_autograd():
    leaf = torch.ones(1, requires_grad=True)
    with torch_private.below_autograd():
        assert not leaf.sin().requires_grad


def test_any_requires_grad():
    assert torch_private.any_requires_grad(None, torch.ones(1), torch.ones(1, requires_grad=True))
    assert not torch_private.any_requires_grad(None, torch.ones(1))


def test_promise():
    torch_private.promise(True)
    with pytest.raises(RuntimeError):
        torch_private.promise(False)


def test_count_dispatch_modes():
    with FlopCounterMode(display=False):
        assert torch_private.count_dispatch_modes() == 1
    assert torch_private.count_dispatch_modes() == 0


def test_is_transforming():
    assert not torch_private.is_transforming()
    with forward_ad.dual_level():
        assert torch_private.is_transforming()
    for transform in (torch.vmap, torch.func.grad):
        assert seen_inside(transform, lambda _: torch_private.is_transforming()) == [True]


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("allowed", [False, True])
def test_convolutions_use_tf32(enabled, allowed):
    with torch.backends.cudnn.flags(enabled=enabled, allow_tf32=allowed):
        assert torch_private.convolutions_use_tf32() == (enabled and allowed)


def test_member():
    norm = torch.nn.BatchNorm2d(2)
    for name in ("weight", "running_mean", "eps"):
        assert torch_private.member(norm, name) is getattr(norm, name)


def test_innermost_function_mode():
    with torch.overrides.BaseTorchFunctionMode() as mode:
        assert torch_private.innermost_function_mode() is mode
    assert torch_private.innermost_function_mode() is None


def test_is_watched():
    assert not torch_private.is_watched()
    for watcher in (FlopCounterMode(display=False), forward_ad.dual_level()):
        with watcher:
            assert torch_private.is_watched()
    assert seen_inside(torch.vmap, lambda _: torch_private.is_watched()) == [True]


def test_is_in_backward():
    leaf, answers = torch.ones((), requires_grad=True), []
    leaf.register_hook(lambda _: answers.append(torch_private.is_in_backward()))
    leaf.sin().backward()
    assert answers == [True] and not torch_private.is_in_backward()


def test_has_no_values():
    assert not torch_private.has_no_values(torch.ones(1))
    for transform in (torch.vmap, make_fx):
        assert seen_inside(transform, torch_private.has_no_values) == [True]
    with FakeTensorMode():
        fake = torch.ones(1)
    assert torch_private.has_no_values(fake)


def test_quick_apply():
    class Double(Function):
        forward = staticmethod(lambda ctx, tensor: 2 * tensor)
        backward = staticmethod(lambda ctx, grad: 7 * grad)

    leaf = torch.ones((), requires_grad=True)
    output = torch_private.quick_apply(Double)(leaf)
    assert (output, *torch.autograd.grad(output, leaf)) == (2, 7)


def test_argument_names():
    assert torch_private.argument_names(torch.ops.aten.mm.default) == ["self", "mat2"]


def test_nodes_know_their_order_and_which_is_running():
    leaf, seen = torch.ones((), requires_grad=True), []
    number = torch_private.next_node_number()
    output = leaf.sin()
    assert torch_private.node_number(output.grad_fn) == number
    output.grad_fn.register_prehook(lambda _: seen.append(torch_private.current_node()))
    output.backward()
    assert seen == [output.grad_fn] and torch_private.current_node() is None


def test_has_saving_hooks():
    with torch.autograd.graph.save_on_cpu():
        assert torch_private.has_saving_hooks()
    assert not torch_private.has_saving_hooks()


class Recorder(torch_private.DispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(op)
        return op(*args, **(kwargs or {}))


def test_modes_can_be_pushed_inserted_and_removed():
    outer, inserted, inner, tensor = Recorder(), Recorder(), Recorder(), torch.ones(1)
    with torch_private.pushed(outer), inner:
        torch_private.insert_mode(inserted, [outer])
        assert torch_private.dispatch_modes() == [outer, inserted, inner]
        tensor.sin()
        torch_private.remove_mode(inserted)
        tensor.cos()
    assert (len(outer.seen), len(inserted.seen), torch_private.dispatch_modes()) == (2, 1, [])


def test_composite_kernel():
    assert torch_private.composite_kernel(torch.ops.aten.mm.default) is None
    flatten = torch_private.composite_kernel(torch.ops.aten.flatten.using_ints)
    assert flatten(torch.ones(2, 3)).shape == (6,)


def test_unwrappings():
    transform = lambda function: torch.vmap(torch.func.grad(function), 1)  # noqa: E731
    (layers,) = seen_inside(transform, torch_private.unwrappings)
    assert [(inner.dim(), mapped) for inner, mapped in layers] == [(1, None), (2, 1)]


def test_symbolic_sizes():
    def trace(tensor):
        (size,) = tensor.shape
        assert torch_private.example_value(2 * size) == 10
        padded = torch_private.untraced(lambda: padded_size(size))
        return tensor.new_ones(torch_private.retraced(padded))

    def padded_size(size):
        with torch_private.fake_tensors([size]):
            return torch.nn.functional.pad(torch.empty(size), (1, size % 2)).size(0)

    graph = make_fx(trace, tracing_mode="symbolic")(torch.ones(5))
    assert "pad" not in graph.code and [len(graph(torch.ones(n))) for n in (7, 8)] == [9, 9]


def test_map_tensors():
    assert torch_private.map_tensors(torch.numel, {"a": [torch.ones(3), "b"]}) == {"a": [3, "b"]}


@pytest.mark.slow
def test_what_is_kept_from_the_compiler():
    constant = torch_private.constant_when_compiled(lambda: len(Path.cwd().parts))
    compiled = torch.compile(
        lambda x: x * constant() + torch.compiler.is_compiling(), fullgraph=True, backend="eager"
    )
    assert torch_private.uncompiled(compiled)(torch.zeros(())) == 0
    assert compiled(torch.zeros(())) == 1
