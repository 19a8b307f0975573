"""Decide what to build on a machine, or explain why the build would fail."""

from dataclasses import dataclass

from . import BuildError
from .architectures import choose_architectures
from .compilers import check_compiler, choose_nvcc_compiler, label
from .machine import Compiler, Machine, Toolkit, dotted

OLDEST_TORCH = (2, 10)
OLDEST_CUDA = (12, 5)  # for cudaGetDriverEntryPointByVersion


@dataclass(frozen=True)
class Plan:
    summary: str
    toolkit: Toolkit | None = None  # None builds for CPU only
    architectures: tuple[str, ...] = ()
    nvcc_compiler: Compiler | None = None


def plan_build(machine: Machine) -> Plan:
    check_torch(machine)
    check_compiler(machine)
    toolkit = machine.toolkit
    if switched_on(machine, "DACONV_CPU_ONLY"):
        return Plan("CPU only, because DACONV_CPU_ONLY is set")
    if toolkit is None:
        return Plan("CPU only, because nvcc was not found in CUDA_HOME or on PATH")
    if obstacle := cuda_obstacle(machine, toolkit):
        cause, fix = obstacle
        if not machine.has_driver and not machine.environ.get("TORCH_CUDA_ARCH_LIST"):
            return Plan(f"CPU only, because {cause}")
        raise BuildError(
            f"The GPU kernels cannot be built, because {cause}. {fix}, or set DACONV_CPU_ONLY=1."
        )
    nvcc_compiler = choose_nvcc_compiler(machine, toolkit)
    architectures = choose_architectures(machine, toolkit)
    summary = f"CPU and CUDA {dotted(toolkit.version)} ({', '.join(architectures)})"
    if nvcc_compiler != machine.nvcc_compiler:
        summary += f", with {label(nvcc_compiler)} ({nvcc_compiler.command}) for nvcc"
        if machine.nvcc_compiler:
            summary += f" in place of {label(machine.nvcc_compiler)}"
    return Plan(summary, toolkit, architectures, nvcc_compiler)


def plan_pip_build(machine: Machine) -> Plan:
    """As `plan_build`, with what torch's BuildExtension needs and CMake does not."""
    if not machine.has_ninja:
        # Its fallback compiles one file at a time, and on Windows drops every flag of ours.
        raise BuildError("ninja was not found. Run `pip install ninja`.")
    if machine.windows and machine.text_encoding.lower() not in ("utf-8", "cp65001"):
        toolkit = [machine.toolkit.nvcc.parents[1]] if machine.toolkit else []
        for folder in (*machine.folders, *toolkit):
            if not str(folder).isascii():
                raise BuildError(
                    f"{folder} has a character outside ASCII. torch would write it for ninja in "
                    f"{machine.text_encoding}, and ninja reads UTF-8. Run `set PYTHONUTF8=1` and "
                    "build again, or use a folder with a plain name."
                )
    return plan_build(machine)


def switched_on(machine: Machine, variable: str) -> bool:
    # cmd.exe keeps the space in `set NAME=1 && ...`.
    value = machine.environ.get(variable, "").strip()
    if value.upper() not in ("", "0", "OFF", "1", "ON"):
        raise BuildError(f"{variable} is {value!r}. Set it to 1 or 0.")
    return value.upper() in ("1", "ON")


def check_torch(machine: Machine) -> None:
    if machine.torch_version < OLDEST_TORCH:
        raise BuildError(
            f"torch {dotted(machine.torch_version)} lacks the stable C++ interface that daconv "
            f"uses. Install torch {dotted(OLDEST_TORCH)} or later."
        )


def cuda_obstacle(machine: Machine, toolkit: Toolkit) -> tuple[str, str] | None:
    """Why this toolkit cannot build the kernels, and the fix."""
    nvcc = f"nvcc is version {dotted(toolkit.version)}"
    if toolkit.version < OLDEST_CUDA:
        return (
            f"{nvcc} and the kernels need {dotted(OLDEST_CUDA)} or later",
            "Install a newer CUDA toolkit and point CUDA_HOME at it",
        )
    if machine.torch_cuda and machine.torch_cuda[0] == toolkit.version[0]:
        return None
    support = f"is for CUDA {dotted(machine.torch_cuda)}" if machine.torch_cuda else "has no CUDA"
    return (
        f"{nvcc} and the torch {dotted(machine.torch_version)} that the build sees {support}",
        f"Install a torch for CUDA {toolkit.version[0]} (or point CUDA_HOME at a toolkit that "
        "matches your torch) and run `pip install --no-build-isolation .`",
    )
