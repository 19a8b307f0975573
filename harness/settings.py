"""Process-wide settings, as context managers."""

from contextlib import contextmanager

import torch


@contextmanager
def tf32(allowed):
    """Whether convolutions may use TF32."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


@contextmanager
def poisoned_memory(enabled=True):
    """New memory holds NaN. Deterministic mode sees to that for all but daconv's on the CPU."""
    from daconv import _C

    before_on_host = _C.poison_host_memory(enabled)
    before = torch.are_deterministic_algorithms_enabled()
    # The public setter also imports Inductor, which takes seconds.
    torch._C._set_deterministic_algorithms(enabled, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before, warn_only=True)
        _C.poison_host_memory(before_on_host)


@contextmanager
def forced_family(name):
    """Prefer this family of GPU kernels wherever it can serve."""
    from daconv import _C

    _C.force_family(name)
    try:
        yield
    finally:
        _C.force_family(None)


def gpu_runs(family):
    """Whether the current GPU has the instructions that this family needs."""
    capability = torch.cuda.get_device_capability()
    if family == "sm90":
        return capability == (9, 0)
    return family not in ("sm80", "stem", "band") or capability >= (8, 0)
