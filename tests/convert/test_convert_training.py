"""Converted models under checkpointing, autocast, compilation, export and DDP."""

import gc
import weakref
from dataclasses import dataclass
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import daconv
from support.convertible import Small, by_definition, converted, gradients, scene


@pytest.fixture(params=["bias", "paper"])
def convert(request):
    return lambda model, layers=None: converted(model, request.param, layers)


reentrant = partial(checkpoint, use_reentrant=True)
non_reentrant = partial(checkpoint, use_reentrant=False)


def nested(outer, inner):
    return lambda block, input: outer(lambda x: block[2:](inner(block[:2], x)), input)


CHECKPOINTS = {
    "reentrant": reentrant,
    "non-reentrant": non_reentrant,
    "nested": nested(non_reentrant, non_reentrant),
    "sequential": lambda block, input: checkpoint_sequential(block, 4, input, use_reentrant=True),
}


def assert_two_passes_match(net, call_net, device):
    reference, call_reference = by_definition(net)
    first, second = scene(device), scene(device)

    def two_passes(module, call):
        return gradients(module, call(*first) + 2 * call(*second), *first, *second)

    torch.testing.assert_close(two_passes(net, call_net), two_passes(reference, call_reference))


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_two_passes_with_a_checkpointed_block(convert, device, kind):
    model = Small(CHECKPOINTS[kind]).to(device)
    net = convert(model)
    assert_two_passes_match(net, net, device)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("inner", [reentrant, non_reentrant])
@pytest.mark.parametrize("outer", [reentrant, non_reentrant])
def test_checkpoint_round_the_whole_model(convert, device, outer, inner):
    model = Small(inner).to(device)
    net = convert(model)
    assert_two_passes_match(net, partial(outer, net), device)


@pytest.mark.parametrize("inner", [reentrant, non_reentrant])
def test_checkpoint_inside_a_reentrant_one_is_an_error(convert, device, inner):
    output = convert(Small(nested(reentrant, inner)).to(device))(*scene(device))
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        output.sum().backward()


@pytest.mark.slow
def test_eager_checkpoint_round_a_compiled_block_is_an_error(convert):
    net = convert(Small(non_reentrant))
    torch.compiler.reset()
    net.block.compile(backend="aot_eager")
    net(*scene())  # the first call at a size is not compiled
    output = net(*scene())
    with pytest.raises(RuntimeError, match="compile around a checkpoint"):
        output.sum().backward()


def test_loss_on_a_checkpointed_branch_that_is_not_returned_is_an_error(convert):
    branches = []
    net = convert(Small(lambda block, x: branches.append(non_reentrant(block, x)) or x))
    net(*scene())
    with pytest.raises(RuntimeError, match="every tensor that the loss uses"):
        branches[0].sum().backward()


@dataclass
class Result:
    maps: dict


class Recurrent(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.conv, self.run = nn.Conv2d(3, 3, 3, padding=1).double(), run

    def forward(self, input):
        return Result({"state": [self.run(self.conv, input)]})


@pytest.mark.parametrize("run", [reentrant, non_reentrant])
def test_chained_passes_through_one_refilled_depth_tensor(convert, device, run):
    net = convert(Recurrent(run).to(device))
    input, first = scene(device)
    depths, buffer = [first.detach(), scene(device)[1].detach()], torch.empty_like(first)
    state = expected = input
    for depth in depths:
        (state,) = net(state, buffer.copy_(depth)).maps["state"]
        expected = net.conv(expected, depth)
    torch.testing.assert_close(gradients(net, state, input), gradients(net, expected, input))


@pytest.mark.parametrize("run", [reentrant, non_reentrant])
@pytest.mark.parametrize("backward", [False, True])
def test_depth_is_released_with_the_graph(convert, run, backward):
    net = convert(Small(run))
    input, depth = scene()
    output = net(input, depth)
    if backward:
        output.sum().backward()
    alive = weakref.ref(depth)
    gc.disable()
    try:
        del output, depth
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(convert, device, dtype):
    model = Small(non_reentrant).to(device)
    net = convert(model)
    reference, call = by_definition(net)
    net.float()
    input, depth = (tensor.detach() for tensor in scene(device))
    depth += 100  # in 16 bits, its variation would be lost
    with torch.autocast(device, dtype):
        output = net(input.float(), depth.float())
    assert output.dtype == dtype
    expected = gradients(reference, call(input, depth))
    for ours, right in zip(gradients(net, output), expected, strict=True):
        assert (ours - right).abs().max() <= 4 * torch.finfo(dtype).eps * right.abs().max()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_with_a_checkpointed_block(convert, device, backend):
    model = Small(lambda block, x: checkpoint(block, x, use_reentrant=False)).to(device)
    net = convert(model)
    torch.compiler.reset()
    compiled = torch.compile(net, fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_two_passes_match(net, compiled, device)


@pytest.mark.slow
def test_compile_with_dynamic_sizes_and_compiled_parts(convert):
    model = Small()
    net, partly = convert(model), convert(model)
    partly.load_state_dict(net.state_dict())
    torch.compiler.reset()
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend="aot_eager")
    partly.block.compile(fullgraph=True, backend="aot_eager")
    for size in [(13, 18), (20, 15)]:
        input, depth = scene(depth_size=(size[0] // 2, size[1] // 2))
        input = input.new_empty(2, 3, *size).normal_()
        torch.testing.assert_close(compiled(input, depth), net(input, depth))
        torch.testing.assert_close(partly(input, depth), net(input, depth))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:While compiling, we found certain side effects")
@pytest.mark.parametrize("strict", [False, True])
def test_export(convert, device, strict):
    model = Small().to(device)
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    net = convert(model)
    program = torch.export.export(
        net, scene(device), dynamic_shapes={"input": free, "depth": free}, strict=strict
    )
    input = torch.randn(3, 3, 21, 17, dtype=torch.float64, device=device)
    depth = 2 + 0.2 * torch.rand_like(input[:, :1, :10, :8])
    (reference, call), exported = by_definition(net), program.module()
    torch.testing.assert_close(
        gradients(exported, exported(input, depth)), gradients(reference, call(input, depth))
    )


def train_on_one_sample(rank, folder, net, input, depth):
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    parallel = nn.parallel.DistributedDataParallel(net)
    output = parallel(input[rank, None], depth[rank, None])
    torch.save(gradients(net, output)[1:], folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_ddp_gives_the_gradients_of_one_process(tmp_path):
    net = daconv.convert(Small(non_reentrant), learn_alpha=True)
    input, depth = (tensor.detach() for tensor in scene())
    torch.multiprocessing.spawn(train_on_one_sample, (tmp_path, net, input, depth), nprocs=2)
    expected = [gradient / 2 for gradient in gradients(net, net(input, depth))[1:]]
    torch.testing.assert_close(torch.load(tmp_path / "1.pt"), expected)
