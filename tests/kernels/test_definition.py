"""The definition is right, and the comparison with it notices faults."""

import itertools
import math

import pytest
import torch

from harness import definition
from harness.cases import DTYPES, Case
from harness.differential import expectations, mismatches, result_dtype


def test_definition_is_the_formula():
    input, weight = torch.randn(1, 1, 5, 6).double(), torch.randn(1, 1, 2, 3).double()
    depth = torch.rand(1, 1, 5, 6).double()
    depth[0, 0, 2, 2] = math.nan
    output = definition.conv(input, depth, weight, None, (1, 2), 1, (3, 1), alpha=1.7)
    assert output.shape == (1, 1, 4, 3)

    def at(image, row, column, outside):
        return image[0, 0, row, column].item() if 0 <= row < 5 and 0 <= column < 6 else outside

    for y, x in itertools.product(range(4), range(3)):
        top, left, total = y - 1, 2 * x - 1, 0.0
        centre = at(depth, top + 1, left + 1, math.nan)
        for i, j in itertools.product(range(2), range(3)):
            gap = abs(centre - at(depth, top + 3 * i, left + j, math.nan))
            m = 1.0 if math.isnan(gap) else math.exp(-1.7 * gap)
            total += weight[0, 0, i, j].item() * m * at(input, top + 3 * i, left + j, 0.0)
        assert output[0, 0, y, x].item() == pytest.approx(total, abs=1e-12)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_comparison_notices_faults(dtype):
    case = Case(dtype=dtype, shape=(2, 64, 9, 11))
    tensors = case.tensors()
    expected = expectations(case, tensors)

    def rounded(expected):
        return {name: value.to(result_dtype(case, name)) for name, (value, _) in expected.items()}

    assert not mismatches(case, rounded(expected), expected)

    for name in expected:
        results = rounded(expected)
        results[name] = results[name].clone(memory_format=torch.contiguous_format)
        results[name].view(-1)[-1] = math.nan
        assert len(mismatches(case, results, expected)) == 1

    tensors["depth"][1, 0, 0, 0] += 0.1
    problems = mismatches(case, rounded(expectations(case, tensors)), expected)
    assert problems[0].startswith("output")
    assert "within [1 | 0-5 | 0-1 | 0-1]" in problems[0]
