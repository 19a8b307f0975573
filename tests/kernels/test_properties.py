"""Random cases against the definition. DACONV_TEST_CASES sets how many run on each device."""

import math
import os

import pytest

from daconv import _C
from harness.cases import FAMILIES
from harness.differential import check_all
from harness.settings import gpu_runs
from support.draws import (
    draw_bias_case,
    draw_case,
    draw_local_case,
    draw_served_case,
    draw_transposed_case,
)

CASES = int(os.environ.get("DACONV_TEST_CASES", "360"))
CASES_PER_TEST = 30


def shards(count):
    return range(math.ceil(count / CASES_PER_TEST))


def seeds(shard):
    return range(shard * CASES_PER_TEST, (shard + 1) * CASES_PER_TEST)


def test_every_family_is_drawn():
    assert sorted(FAMILIES) == sorted(_C.families)


@pytest.mark.parametrize("shard", shards(CASES))
def test_random_cases_on_cpu(shard):
    check_all(draw_case(seed, "cpu", FAMILIES[seed % len(FAMILIES)]) for seed in seeds(shard))


@pytest.mark.parametrize("shard", shards(CASES / 4))
def test_random_bias_cases(device, shard):
    check_all(draw_bias_case(seed, device) for seed in seeds(shard))


@pytest.mark.parametrize("shard", shards(CASES / 2))
def test_random_local_cases(device, shard):
    check_all(draw_local_case(seed, device) for seed in seeds(shard))


@pytest.mark.parametrize("shard", shards(CASES / 4))
def test_random_transposed_cases(device, shard):
    families = [family for family in FAMILIES if family != "band"]
    check_all(
        draw_transposed_case(seed, device, families[seed % len(families)]) for seed in seeds(shard)
    )


@pytest.mark.parametrize("family", [*FAMILIES, "unforced"])
@pytest.mark.parametrize("shard", shards(CASES / (len(FAMILIES) + 1)))
def test_random_cases_on_cuda(cuda, shard, family):
    if not gpu_runs(family):
        pytest.skip(f"this GPU cannot run {family}")
    if family == "unforced":
        check_all(draw_case(-seed, cuda, FAMILIES[seed % len(FAMILIES)]) for seed in seeds(shard))
    else:
        check_all(draw_served_case(seed, family) for seed in seeds(shard))
