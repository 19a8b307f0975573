"""Compares a case's results with the definition, element by element.

Every result is a sum of terms with random signs, so its rounding error grows as the root of the
sum of their squares: its `spread`. The same definition, run on squared arguments, gives that for
each element. The tolerance is a few roundings of the spread: 3% of it in bfloat16, where a
wrong tap of a 3x3 kernel moves an output by some 30%.
"""

import math

import pytest
import torch

from harness import definition

# An operand is rounded up to three times, each by 0.42 unit roundoffs rms: this is over 10 sigma.
OPERAND_ROUNDINGS = 8
# exp(-x) magnifies the rounding of x, which reaches 18 in these tests.
TABLE_ROUNDINGS = 128
TF32_ROUNDOFF = 2.0**-11
# Per-pixel filters round no operand, except a float32 filter to the sum of two bfloat16 numbers.
SPLIT_ROUNDOFF = 2.0**-17
COLUMNS_AT_ONCE = 2**25  # bounds the definition's memory
SUMMED_OVER_SAMPLES = ("weight", "bias", "alpha")


def roundoff(dtype):
    return torch.finfo(dtype).eps / 2


def gradients(output, grad_output, leaves):
    if not leaves:
        return {}
    grads = torch.autograd.grad(output, list(leaves.values()), grad_output)
    return dict(zip(leaves, grads, strict=True))


def values_and_squares(case, tensors):
    """Each result by name, and the sum of its squared terms."""
    if hasattr(case, "values_and_squares"):
        return case.values_and_squares(tensors)
    wide = {name: tensor.detach().double() for name, tensor in tensors.items()}
    leaves = {name: wide[name].requires_grad_() for name in case.gradients}
    window, alpha = case.window, wide.get("alpha", case.alpha)
    if case.op != "weighted":
        gaps = definition.distances(wide["depth"], window, case.missing)
        wide["taps"] = definition.decay(gaps, alpha)
    if case.op == "pool":
        wide["taps"] = definition.pooling_shares(
            wide["taps"], case.shape[2:], window, case.count_include_pad
        )

    def evaluate(given, leaves):
        output = definition.weighted_sum(
            given["input"],
            given["taps"],
            given.get("weight"),
            given.get("bias"),
            window,
            case.groups,
        )
        return {"output": output.detach()} | gradients(output, given["grad_output"], leaves)

    values = evaluate(wide, leaves)
    squared = {name: tensor.detach().square() for name, tensor in wide.items()}
    names = {"taps" if name in ("depth", "alpha") else name for name in leaves}
    squares = evaluate(squared, {name: squared[name].requires_grad_() for name in names})

    if "taps" in names and case.op != "weighted":
        gaps, shares = gaps.detach(), squared["taps"].detach()
        by_tap = squares["taps"] * shares
        if case.op == "pool":  # the divisor ties each tap to the others
            by_tap = by_tap + shares * by_tap.sum(1, keepdim=True)
        squares["alpha"] = (by_tap * gaps.square()).sum()
        pixels = torch.zeros_like(wide["depth"], requires_grad=True)
        both_ends = (window.taps(pixels) + window.centres(pixels))[:, 0]
        squares |= gradients(both_ends, by_tap * (gaps > 0) * case.alpha**2, {"depth": pixels})
    return values, squares


def term_count(case, name):
    if hasattr(case, "term_count"):
        return case.term_count(name)
    batch, channels, *out = case.output_shape
    pixels, fan_in = batch * math.prod(out), math.prod(case.weight_shape[1:])
    if name in ("weight", "bias"):
        return pixels
    if name == "output":
        return fan_in
    if name == "input":
        return channels * fan_in // case.shape[1]
    return channels * fan_in + (pixels if name == "alpha" else 0)


def result_dtype(case, name):
    if case.op == "bias" and name == "weight":
        return case.weight_dtype
    if case.op == "filter" and name == "taps":
        return case.table_dtype
    in_table = name in ("depth", "alpha", "taps")
    return torch.promote_types(case.dtype, torch.float32) if in_table else case.dtype


def tolerance(case, name, value, spread):
    final_rounding = roundoff(result_dtype(case, name)) * value.abs()
    if case.whole:
        return final_rounding
    sums = roundoff(torch.promote_types(case.dtype, torch.float32))
    in_tf32 = case.tf32 and case.dtype == torch.float32 and case.device != "cpu"
    operands = TF32_ROUNDOFF if in_tf32 else roundoff(case.dtype)
    if case.op in ("filter", "dot") and case.padding_mode == "zeros":
        operands = min(operands, SPLIT_ROUNDOFF)
    root = math.sqrt(term_count(case, name))
    # Operands are of order 1, and float16 loses a tap weight below its smallest subnormal.
    underflow = 16 * root * torch.finfo(case.dtype).tiny * torch.finfo(case.dtype).eps
    summing = (TABLE_ROUNDINGS + 3 * root) * sums * (spread + value.abs())
    return final_rounding + OPERAND_ROUNDINGS * operands * spread + summing + underflow


def expectations(case, tensors):
    """(value, tolerance) for the output and each wanted gradient."""
    columns = case.shape[1] * case.window.footprint * math.prod(case.window.out)
    columns *= getattr(case, "upsample", 1) ** 2
    samples = max(COLUMNS_AT_ONCE // columns, 1)
    parts = []
    for first in range(0, max(case.shape[0], 1), samples):
        chunk = {
            name: tensor if name in SUMMED_OVER_SAMPLES else tensor[first : first + samples]
            for name, tensor in tensors.items()
        }
        parts.append(values_and_squares(case, chunk))

    expected = {}
    for name in ["output", *case.gradients]:
        join = sum if name in SUMMED_OVER_SAMPLES else torch.cat
        value = join([values.pop(name) for values, _ in parts])
        spread = join([squares.pop(name) for _, squares in parts]).sqrt_()
        expected[name] = (value, tolerance(case, name, value, spread))
    return expected


def mismatches(case, results, expected):
    """One line for each result that is wrong."""
    lines = []
    for name, result in results.items():
        label = name if name == "output" else f"grad_{name}"
        if result.dtype != result_dtype(case, name):
            lines.append(f"{label} is {result.dtype}, not {result_dtype(case, name)}")
        lines.append(definition.mismatch(label, result, *expected[name]))
    return [line for line in lines if line]


def report(case, tensors=None, results=None):
    """What is wrong with this case's results, or None. Runs it unless they are given."""
    heading = f"{case} on {case.served_by()}"
    try:
        tensors = tensors or case.tensors()
        results = results or case.run(tensors)
        lines = mismatches(case, results, expectations(case, tensors))
    except Exception as error:
        raise RuntimeError(f"{heading}: {str(error).strip()[:200]}") from error
    return "\n  ".join([heading, *lines]) if lines else None


def check(case, tensors=None, results=None):
    if problem := report(case, tensors, results):
        pytest.fail(problem, pytrace=False)


def check_all(cases, shown=3):
    """Runs every case, then fails with the smallest of those that went wrong."""
    problems = [(math.prod(case.shape), report(case)) for case in cases]
    failed = [problem for _, problem in sorted(pair for pair in problems if pair[1])]
    if failed:
        heading = f"{len(failed)} of {len(problems)} cases are wrong:"
        pytest.fail("\n".join([heading, *failed[:shown]]), pytrace=False)
