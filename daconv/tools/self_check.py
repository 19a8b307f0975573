"""The doctor's check: one small layer, forward and backward, against plain PyTorch in float64."""

from typing import NamedTuple

import torch
from torch import Tensor

from daconv._ops.convolution import Conv, conv_forward
from daconv._ops.similarity import Decay, similarity
from daconv._ops.window import NO_DIVISOR, conv_window
from daconv.functional import DEFAULT_ALPHA, depth_aware_conv2d, kernel_family


class Trial(NamedTuple):
    name: str
    dtype: torch.dtype
    layout: torch.memory_format
    tolerance: float  # as a share of the largest value


TRIALS = {
    "cpu": [Trial("float32", torch.float32, torch.contiguous_format, 1e-4)],
    "cuda": [
        Trial("float32", torch.float32, torch.contiguous_format, 5e-3),  # may use TF32
        Trial("float16 channels-last", torch.float16, torch.channels_last, 5e-3),
    ],
}


def run_trial(trial: Trial, device: str) -> tuple[str, float]:
    """The kernel family, and the worst error in the output or in a gradient."""
    random = torch.Generator().manual_seed(0)
    input, grad_output = torch.randn(2, 2, 64, 12, 20, generator=random).to(device, trial.dtype)
    input = input.contiguous(memory_format=trial.layout)
    weight = torch.randn(64, 64, 3, 3, generator=random).to(device, trial.dtype) / 16
    bias = torch.randn(64, generator=random).to(device, trial.dtype)
    depth = 1 + 0.2 * torch.rand(2, 12, 20, generator=random).to(device)

    arguments = [tensor.requires_grad_() for tensor in (input, depth, weight, bias)]
    output = depth_aware_conv2d(input, depth, weight, bias, padding=1)
    results = (output, *torch.autograd.grad(output, arguments, grad_output))

    exact = [tensor.detach().cpu().double().requires_grad_() for tensor in arguments]
    reference = plain_conv(DEFAULT_ALPHA, *exact)
    expected = (reference, *torch.autograd.grad(reference, exact, grad_output.cpu().double()))

    errors = [
        (result.cpu() - truth).abs().max() / truth.abs().max()
        for result, truth in zip(results, expected, strict=True)
    ]
    return kernel_family(input, weight, padding=1), torch.stack(errors).max().item()


def plain_conv(alpha: float, input: Tensor, depth: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    window = conv_window(weight.shape[2:], 1, 1, 1)
    taps = similarity.plain(depth, None, Decay(alpha, None, window), NO_DIVISOR)
    output: Tensor = conv_forward.plain(input, taps, weight, bias, Conv(window, 1, False, False))
    return output
