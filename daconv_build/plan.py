"""Decide what to build on a machine, or explain why the build would fail."""

from dataclasses import dataclass

from . import BuildError
from .architectures import choose_architectures
from .machine import Compiler, Machine, Toolkit, dotted
from .visual_studio import RELEASES

OLDEST_TORCH = (2, 10)
X64_PROMPT = '"x64 Native Tools Command Prompt"'


@dataclass(frozen=True)
class Plan:
    summary: str
    toolkit: Toolkit | None = None  # None builds for CPU only
    architectures: tuple[str, ...] = ()


def plan_build(machine: Machine) -> Plan:
    check_torch(machine)
    check_compiler(machine)
    toolkit = machine.toolkit
    if switched_on(machine, "DACONV_CPU_ONLY"):
        return Plan("CPU only, because DACONV_CPU_ONLY is set")
    if toolkit is None:
        return Plan("CPU only, because nvcc was not found in CUDA_HOME or on PATH")
    if mismatch := cuda_mismatch(machine, toolkit):
        if not machine.has_driver and not machine.environ.get("TORCH_CUDA_ARCH_LIST"):
            return Plan(f"CPU only, because {mismatch}")
        raise BuildError(
            f"The GPU kernels cannot be built, because {mismatch}. Install a torch for CUDA "
            f"{toolkit.version[0]} (or point CUDA_HOME at a toolkit that matches your torch) and "
            "run `pip install --no-build-isolation .`, or set DACONV_CPU_ONLY=1."
        )
    check_nvcc_compiler(machine, toolkit)
    architectures = choose_architectures(machine, toolkit)
    summary = f"CPU and CUDA {dotted(toolkit.version)} ({', '.join(architectures)})"
    return Plan(summary, toolkit, architectures)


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


def check_compiler(machine: Machine) -> None:
    if machine.compiler is None and machine.windows:
        raise BuildError(
            'cl.exe was not found. Install Visual Studio 2022 or its Build Tools with "Desktop '
            f'development with C++", and build from its {X64_PROMPT}.'
        )
    if machine.compiler is None:
        raise BuildError(
            f"The C++ compiler {machine.environ.get('CXX', 'c++')!r} was not found. "
            "Install g++ or clang++, or name yours in CXX."
        )
    if not machine.compiler.is_64_bit:
        raise BuildError(
            f"This prompt's cl.exe makes 32-bit code, and torch is 64-bit. Use the {X64_PROMPT}."
        )


def cuda_mismatch(machine: Machine, toolkit: Toolkit) -> str | None:
    if machine.torch_cuda and machine.torch_cuda[0] == toolkit.version[0]:
        return None
    support = f"is for CUDA {dotted(machine.torch_cuda)}" if machine.torch_cuda else "has no CUDA"
    return (
        f"nvcc is version {dotted(toolkit.version)} and the torch "
        f"{dotted(machine.torch_version)} that the build sees {support}"
    )


def check_nvcc_compiler(machine: Machine, toolkit: Toolkit) -> None:
    compiler = machine.nvcc_compiler
    if compiler is None:
        raise BuildError("nvcc's host compiler was not found. Install g++, or name yours in CC.")
    user_flags = [machine.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND")]
    if any("-allow-unsupported-compiler" in flags for flags in user_flags):
        return
    accepted = toolkit.compilers.get(compiler.name)
    if accepted is None or compiler.version in accepted:
        return
    newest = label(Compiler(compiler.name, accepted[-1]))
    choose = f"build from its {X64_PROMPT}" if machine.windows else "name it in CC and CXX"
    raise BuildError(
        f"CUDA {dotted(toolkit.version)} does not accept {label(compiler)}. "
        f"The newest that it takes is {newest}: install that and {choose}."
    )


def label(compiler: Compiler) -> str:
    years = [release.year for release in RELEASES if release.first_msvc <= compiler.version]
    if compiler.name == "MSVC" and years:
        return f"Visual Studio {years[-1]} (MSVC {compiler.version / 100:.2f})"
    return f"{compiler.name} {compiler.version}"
