"""How much a call takes from PyTorch's allocator."""

import gc
import itertools

import torch


def peak_bytes(call, device):
    """The most that `call` holds at once, its results included."""
    if device != "cpu":
        gc.collect()  # or garbage that is freed during the call would hide part of its peak
        # As requested: the allocator hands out blocks up to 1 MB larger.
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        torch.cuda.reset_peak_memory_stats()
        call()
        return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in changes), initial=0))


def size_in_bytes(tensors):
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)
