"""Streams, CUDA graphs, threads and several devices."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from harness.cases import FAMILIES, Case
from harness.differential import check
from harness.settings import tf32
from support.tour import SHAPES, tour

BUSY_CYCLES = 20_000_000  # about 10 ms


def some_cases(device):
    return [case for family in FAMILIES for case in tour(device, family)[::5]]


def test_a_side_stream_is_used(cuda):
    side = torch.cuda.Stream()
    for case in some_cases(cuda):
        ready, late = case.tensors(), case.tensors()
        for tensor in late.values():
            tensor.fill_(math.nan)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES)  # a kernel on another stream would now read NaN
            for name in ready:
                late[name].copy_(ready[name])
            results = case.run(late)
        side.synchronize()
        check(case, ready, results)


def test_a_cuda_graph_replays_on_new_values(cuda):
    """Capture fails if anything synchronises, or runs on the default stream."""
    side = torch.cuda.Stream()
    for case in some_cases(cuda):
        tensors, graph = case.tensors(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            case.run(tensors)
        with torch.cuda.graph(graph, stream=side):
            results = case.run(tensors)
        graph.replay()
        for name, values in case.but(seed=1).tensors().items():
            tensors[name].copy_(values)
        graph.replay()
        check(case, tensors, results)


def test_threads_and_streams_at_once(device):
    precisions = [{"dtype": torch.bfloat16, "layout": "nhwc"}, {"tf32": True}]
    cases = [
        shapes[0].but(device=device, seed=seed, **precision)
        for seed, shapes in enumerate(SHAPES.values())
        for precision in precisions
    ]

    def work(case):
        own_stream = contextlib.nullcontext()
        if device != "cpu":
            own_stream = torch.cuda.stream(torch.cuda.Stream())
        with own_stream:
            tensors = case.tensors()
            return tensors, [case.step(tensors) for _ in range(10)]

    with tf32(True), ThreadPoolExecutor(len(cases)) as pool:
        outcomes = list(pool.map(work, cases))
    if device != "cpu":
        torch.cuda.synchronize()
    for case, (tensors, (first, *others)) in zip(cases, outcomes, strict=True):
        check(case, tensors, first)
        assert all(other[name].equal(first[name]) for other in others for name in first), case


def test_a_device_that_is_not_current(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(0):
        for case in some_cases("cuda:0") + some_cases("cuda:1"):
            tensors = case.tensors()
            results = case.run(tensors)
            assert {result.device for result in results.values()} == {torch.device(case.device)}
            assert torch.cuda.current_device() == 0
            check(case, tensors, results)


@pytest.mark.parametrize("name", ["input", "depth", "weight", "bias"])
def test_one_tensor_left_on_the_cpu(cuda, name):
    case = Case(device=cuda)
    tensors = case.tensors()
    with pytest.raises((ValueError, RuntimeError), match=r"device|cpu"):
        case.forward(tensors | {name: tensors[name].cpu()})
    check(case)
