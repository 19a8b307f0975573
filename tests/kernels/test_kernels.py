"""What every kernel promises, on the cases of tour.py."""

import math
import re
import shutil
import subprocess

import pytest
import torch

from daconv import _C
from harness import definition
from harness.cases import FAMILIES
from harness.differential import check, check_all, expectations, mismatches
from harness.settings import gpu_runs
from support.tour import STOPS, plant_nan, tour


@pytest.fixture(params=STOPS)
def cases(request, device):
    if device == "cpu" and request.param == "sm80":
        pytest.skip("on the CPU these are the cases of sm90")
    if device != "cpu" and not gpu_runs(request.param):
        pytest.skip(f"this GPU cannot run {request.param}")
    found = tour(device, request.param)
    assert found, f"{request.param} serves none of its cases"
    return found


def test_values_and_gradients(cases):
    check_all(cases)


@pytest.mark.parametrize("cases", FAMILIES, indirect=True)
def test_whole_numbers_come_out_exact(cases):
    check_all(case.but(op="weighted", whole=True) for case in cases if case.op == "conv")


@pytest.mark.parametrize("name", ["input", "grad_output"])
def test_nan_stays_in_its_windows(cases, name):
    for case in (case.but(wanted=("input",)) for case in cases):
        tensors = case.tensors()
        plant_nan(tensors[name])
        check(case, tensors)


def test_every_run_gives_the_same_bits(cases):
    for case in cases:
        if case.device != "cpu":  # enough blocks for their order to vary
            case = case.but(shape=(1 + 20_000 // math.prod(case.shape[2:]), *case.shape[1:]))
        tensors = case.tensors()
        first = case.run(tensors)
        for _ in range(2):
            for name, again in case.run(tensors).items():
                if not torch.equal(again, first[name]):
                    problem = definition.mismatch(name, again, first[name], 0) or "NaN"
                    pytest.fail(f"{case} differs between runs: {problem}", pytrace=False)


def test_arguments_and_their_surroundings_are_left_alone(cases):
    def memory_of(tensor):
        return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())

    for case in cases:
        tensors = case.tensors()
        before = {name: memory_of(tensor).clone() for name, tensor in tensors.items()}
        case.run(tensors)
        changed = [name for name in tensors if not memory_of(tensors[name]).equal(before[name])]
        assert not changed, f"{case} wrote to {changed}"


def test_each_gradient_is_right_alone(cases):
    for case in cases[::3]:
        tensors = case.tensors()
        expected = expectations(case, tensors)
        for name in case.gradients:
            alone = case.but(wanted=(name,))
            problems = mismatches(alone, alone.run(tensors), expected)
            assert not problems, f"{alone}: {problems}"


@pytest.mark.slow
def test_the_tour_reaches_every_kernel(cuda):
    """Otherwise compute-sanitizer would miss one."""
    if not gpu_runs("sm90") or not shutil.which("cuobjdump"):
        pytest.skip("needs cuobjdump, and a GPU that runs every family")
    listing = subprocess.check_output(["cuobjdump", "-res-usage", _C.__file__], text=True)
    built = {torch._C._demangle(name) for name in re.findall(r"Function (\w+):", listing)}
    built = {name for name in built if "probe_kernel" not in name}  # looked up, never launched
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for case in (case for family in STOPS for case in tour(cuda, family)):
            case.run(case.tensors())
        torch.cuda.synchronize()
    missed = sorted(built - {event.name() for event in profile.profiler.kineto_results.events()})
    assert built
    if missed:
        names = (re.sub(r"void |\w+::|\(anonymous namespace\)::|\([^(]*\)$", "", n) for n in missed)
        pytest.fail(f"{len(missed)} of {len(built)} never ran: {'; '.join(names)}", pytrace=False)
