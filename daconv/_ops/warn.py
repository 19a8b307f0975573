"""Warnings that a process sees once."""

import warnings

import torch

already_given: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic not in already_given:
        already_given.add(topic)
        warnings.warn(f"daconv: {message}", stacklevel=2)


def warn_of_no_kernels(device: str) -> None:
    cause, advice = f"there are no kernels for {device}", ""
    if device == "cuda" and torch.version.hip:
        cause = "there are no kernels for ROCm"
    elif device == "cuda":
        cause = "this build has no CUDA kernels"
        advice = (
            " To get them, install the CUDA toolkit and reinstall daconv with `pip install "
            "--no-build-isolation`; `python -m daconv doctor` says what is missing."
        )
    effect = "plain PyTorch does the work: right, but slower and with more memory"
    warn_once(f"no kernels for {device}", f"{cause}, so {effect}.{advice}")
