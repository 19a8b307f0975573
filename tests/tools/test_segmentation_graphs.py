"""CUDA graphs change nothing in the segmentation example but its speed."""

import copy

import pytest
import torch

pytest.importorskip("matplotlib")

import segmentation

NETWORKS = {
    "deeplab": ["--width", "4"],
    "backbone": ["--backbone", "test_resnet", "--weights", "none", "--model", "depth-bias"],
}
TOLERANCE = 0.1  # of the change that training makes, not of the weights


@pytest.fixture
def changes(run, monkeypatch):
    """What three steps change. `fault` may damage the network before they start."""
    train = segmentation.train
    monkeypatch.setattr(segmentation, "draw", lambda *arguments: None)
    monkeypatch.setattr(segmentation, "segment", lambda network, frames, args: frames.label)

    def changes(name, *options, device="cpu", fault=lambda network: None):
        before = {}

        def remember_and_train(network, *arguments):
            before.update(copy.deepcopy(network.state_dict()))
            fault(network)
            return train(network, *arguments)

        monkeypatch.setattr(segmentation, "train", remember_and_train)
        out = run(name, "--steps", "3", "--no-amp", "--lr", "1e-4", *options, device=device)
        saved = torch.load(out / "checkpoint.pt")
        moved = {key: value - before[key] for key, value in saved["network"].items()}
        # Statistics show what went forward, Adam's averages what came back, and weights the steps.
        found = {
            kind: [change for key, change in moved.items() if key.endswith(kind)]
            for kind in ("weight", "running_mean", "running_var", "num_batches_tracked")
        }
        found["gradients"] = [state["exp_avg"] for state in saved["optimiser"]["state"].values()]
        return {k: torch.cat([t.flatten().double() for t in parts]) for k, parts in found.items()}

    return changes


def differences(first, second):
    assert all(change.norm() > 0 for change in second.values())
    return {
        kind: (torch.dist(first[kind], second[kind]) / second[kind].norm()).item() for kind in first
    }


@pytest.mark.slow
@pytest.mark.parametrize("network", NETWORKS)
def test_graphs_do_not_change_the_training(changes, cuda, monkeypatch, network):
    if network == "backbone":
        pytest.importorskip("timm")
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = changes("graphed", *NETWORKS[network], "--graphs", device=cuda)
    eager = changes("eager", *NETWORKS[network], "--no-graphs", device=cuda)
    assert len(replays) == 6  # forward and backward, in each step of the first run
    found = differences(graphed, eager)
    assert all(difference < TOLERANCE for difference in found.values()), found


def other_rounding(network):
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(lambda _, __, out: out * (1 + 3e-7 * torch.randn_like(out)))


def warm_up_left_in_the_statistics(network):
    network(torch.randn(4, 3, 27, 34), torch.ones(4, 1, 27, 34))


def depth_of_the_first_batch(network):
    first = {}
    network.register_forward_pre_hook(lambda _, given: (given[0], first.setdefault(0, given[1])))


def weights_as_at_capture(network):
    captured = copy.deepcopy(network)

    def forward(*inputs):
        stale = {
            name: old.detach() + (now - now.detach())
            for (name, now), old in zip(
                network.named_parameters(), captured.parameters(), strict=True
            )
        }
        return torch.func.functional_call(captured, stale | dict(network.named_buffers()), inputs)

    network.forward = forward


def one_layer_without_gradient(network):
    network.conv3_2.weight.register_hook(torch.zeros_like)


@pytest.mark.slow
def test_that_comparison_passes_rounding_and_fails_what_a_capture_can_break(changes):
    right = changes("right", *NETWORKS["deeplab"])

    def worst(fault):
        found = differences(changes(fault.__name__, *NETWORKS["deeplab"], fault=fault), right)
        return max(found.values())

    assert worst(other_rounding) < TOLERANCE
    assert worst(warm_up_left_in_the_statistics) > TOLERANCE
    assert worst(depth_of_the_first_batch) > TOLERANCE
    assert worst(weights_as_at_capture) > TOLERANCE
    assert worst(one_layer_without_gradient) > TOLERANCE
