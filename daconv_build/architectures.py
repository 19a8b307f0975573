"""Choose the GPU architectures, named as nvcc names them: sm_86 is a binary, compute_86 is PTX."""

import re

from . import BuildError
from .machine import Machine, Toolkit, dotted

# sm_80 also runs on every 8.x GPU, and its PTX on everything after Hopper.
WITHOUT_GPU = "7.5;8.0+PTX;9.0"
HOPPER = 90

# The names that torch accepts in TORCH_CUDA_ARCH_LIST.
GENERATIONS = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0;5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0;6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;12.0+PTX",  # these run on 10.3 and 12.1, which torch builds apart
    "Blackwell+Tegra": "11.0",
    "Rubin": "10.7+PTX",
}


def choose_architectures(machine: Machine, toolkit: Toolkit) -> tuple[str, ...]:
    request = machine.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if request not in ("", "native"):
        names = parse_list(request, toolkit)
    elif machine.gpus:
        names = [architecture_for(gpu, toolkit) for gpu in sorted(machine.gpus)]
    else:
        names = parse_list(WITHOUT_GPU, toolkit)
    return tuple(dict.fromkeys(names))


def parse_list(request: str, toolkit: Toolkit) -> list[str]:
    names = []
    for entry in re.findall(r"[^;,\s]+", request):
        generation = entry.removesuffix("+PTX")
        numbers = entry.replace(generation, GENERATIONS.get(generation, generation))
        for number in numbers.split(";"):
            names += parse_number(number, entry, toolkit)
    return names


def parse_number(number: str, entry: str, toolkit: Toolkit) -> list[str]:
    """`entry` is what the user wrote, which may be a generation's name."""
    parts = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)*", number)
    if parts is None:
        raise BuildError(
            f"TORCH_CUDA_ARCH_LIST holds {entry!r}, which is not a compute capability. "
            "Write it like 8.6 or 8.0+PTX;9.0, or unset it to build for the GPUs present."
        )
    capability = int(parts[1] + parts[2])
    if capability not in toolkit.capabilities:
        raise BuildError(
            f"{lacks(toolkit, capability)} Remove {entry} from TORCH_CUDA_ARCH_LIST, "
            "or use a CUDA toolkit that has it."
        )
    # PTX with a suffix would load on that one architecture alone.
    ptx = [f"compute_{capability}"] if parts[4] else []
    return [binary_name(capability, parts[3]), *ptx]


def architecture_for(gpu: int, toolkit: Toolkit) -> str:
    if gpu in toolkit.capabilities:
        return binary_name(gpu)
    earlier = [capability for capability in toolkit.capabilities if capability < gpu]
    if not earlier:
        raise BuildError(
            f"{lacks(toolkit, gpu)} This machine has such a GPU: use an older CUDA toolkit and a "
            "torch built for it, or set DACONV_CPU_ONLY=1."
        )
    return f"compute_{max(earlier)}"


def binary_name(capability: int, suffix: str = "") -> str:
    # Hopper's wgmma instructions exist only in sm_90a.
    return f"sm_{capability}{'a' if capability == HOPPER else suffix}"


def lacks(toolkit: Toolkit, capability: int) -> str:
    known = ", ".join(dotted(divmod(number, 10)) for number in toolkit.capabilities)
    return (
        f"nvcc {dotted(toolkit.version)} cannot build for compute capability "
        f"{dotted(divmod(capability, 10))} (it has {known})."
    )


def gencode_flag(name: str) -> str:
    return f"-gencode=arch={name.replace('sm_', 'compute_')},code={name}"


def runs_on(name: str, gpu: int) -> bool:
    kind, _, target = name.partition("_")
    capability = int(target.rstrip("af"))
    if target.endswith("a"):
        return gpu == capability
    return gpu >= capability and (kind == "compute" or gpu // 10 == capability // 10)
