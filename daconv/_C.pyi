from torch import Tensor

architectures: str
cuda_major: int
families: list[str]
with_cuda: bool

def forward(
    input: Tensor,
    depth: Tensor,
    bias: Tensor | None,
    weight: Tensor,
    stride: int,
    dilation: int,
    padding: int,
    alpha: float | Tensor,
) -> list[Tensor]: ...
def backward(
    grad_output: Tensor,
    input: Tensor,
    depth: Tensor,
    bias: Tensor | None,
    weight: Tensor,
    stride: int,
    dilation: int,
    padding: int,
    alpha: float | Tensor,
) -> list[Tensor]: ...
def force_family(name: str | None) -> None: ...
def poison_host_memory(enabled: bool) -> bool: ...
