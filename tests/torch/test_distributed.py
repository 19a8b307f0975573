"""DDP and FSDP2 give the gradients of one process. torchrun runs this file as its script."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from support.children import child_environment
from support.network import Network, assert_close, expected_results, loss, scene


def launch(processes, *arguments):
    # Port 0 lets the system choose a free one.
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = child_environment()
    if sys.platform == "linux":
        environment.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    result = subprocess.run(
        [*command, __file__, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert result.stdout.count("gradients agree") == processes * (len(arguments) - 2)


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not dist.is_available() or sys.platform == "win32",
        reason="torchrun's rendezvous needs libuv, which PyTorch for Windows lacks",
    ),
]


def test_two_processes(device):
    launch(2, device, "gloo", "ddp", *(["fsdp", "fsdp-bfloat16"] if device == "cpu" else []))


def test_fsdp_on_a_gpu(cuda):
    """NCCL takes one process for each GPU."""
    launch(min(torch.cuda.device_count(), 2), cuda, "nccl", "fsdp", "fsdp-bfloat16")


def wrap(network, device, strategy):
    if strategy == "ddp":
        return torch.nn.parallel.DistributedDataParallel(network)
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = dist.init_device_mesh(device, (dist.get_world_size(),))
    dtype = torch.bfloat16 if strategy == "fsdp-bfloat16" else None
    policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for module in (network.conv, network):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return network


def train(device, strategy):
    rank, processes = dist.get_rank(), dist.get_world_size()
    dtype = torch.bfloat16 if strategy == "fsdp-bfloat16" else torch.float32
    torch.manual_seed(0)
    network = Network().to(device)
    parameters = {
        name: value.detach().to(dtype, copy=True) for name, value in network.named_parameters()
    }
    model = wrap(network, device, strategy)
    for _ in range(2):  # DDP notices a parameter without a gradient at the second step
        input, depth = scene(device, 2 * processes, dtype=dtype)
        mine = slice(2 * rank, 2 * rank + 2)
        model.zero_grad()
        outputs = model(input[mine], depth[mine])
        (loss(outputs) * processes).backward()

        values, grads = expected_results(parameters, input, depth)
        assert_close(outputs, [value[mine] for value in values], dtype)
        for name, leaf in (("input", input), ("depth", depth)):
            assert_close({name: leaf.grad[mine] / processes}, {name: grads[name][mine]}, dtype)
        for name, parameter in network.named_parameters():
            whole = parameter.grad if strategy == "ddp" else parameter.grad.full_tensor()
            assert_close({name: whole}, {name: grads[name]}, dtype)
    print(f"{strategy}: gradients agree", flush=True)


if __name__ == "__main__":
    device, backend, *strategies = sys.argv[1:]
    torch.backends.cudnn.allow_tf32 = False
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(backend)
    for strategy in strategies:
        train(device, strategy)
    dist.barrier()
    dist.destroy_process_group()
