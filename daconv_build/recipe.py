"""The sources and flags of daconv._C, for setup.py and CMake alike."""

from dataclasses import dataclass
from pathlib import Path

from .architectures import gencode_flag
from .machine import Machine
from .plan import OLDEST_TORCH, Plan, switched_on

SOURCE_ROOT = Path("csrc")

MSVC_FLAGS = ["/bigobj", "/permissive-", "/Zc:preprocessor"]
GCC_FLAGS = ["-fvisibility=hidden"]


@dataclass(frozen=True)
class Recipe:
    sources: list[str]
    cxx_flags: list[str]
    nvcc_flags: list[str]
    link_flags: list[str]
    libraries: list[str]  # beyond those that every torch extension links


def write_recipe(machine: Machine, plan: Plan) -> Recipe:
    debug = switched_on(machine, "DACONV_DEBUG")
    host = host_flags(machine.windows, debug)
    # Macros go in as flags: on Windows without ninja, torch hands nvcc no define_macros.
    macros = [f"-D{macro}" for macro in macros_for(machine, plan)]
    nvcc = [f"-Xcompiler={flag}" for flag in host] + macros
    nvcc += map(gencode_flag, plan.architectures)
    if debug:
        nvcc.append("-G")
    elif switched_on(machine, "DACONV_LINEINFO"):
        nvcc.append("-lineinfo")
    return Recipe(
        sources=find_sources(with_cuda=plan.toolkit is not None),
        cxx_flags=host + macros,
        nvcc_flags=nvcc,
        link_flags=["/DEBUG"] if debug and machine.windows else [],
        libraries=["cublas"] if plan.toolkit else [],
    )


def find_sources(with_cuda: bool) -> list[str]:
    return sorted(
        path.as_posix()
        for path in SOURCE_ROOT.rglob("*")
        if path.suffix in (".cpp", ".cu") and (with_cuda or "cuda" not in path.parts)
    )


def host_flags(windows: bool, debug: bool) -> list[str]:
    if windows:
        # Never /MDd or _DEBUG: torch and Python are release builds.
        return MSVC_FLAGS + (["/Od", "/Zi", "/FS"] if debug else ["/O2"])
    return GCC_FLAGS + (["-O0", "-g"] if debug else ["-O3", "-g0"])


def macros_for(machine: Machine, plan: Plan) -> list[str]:
    major, minor = OLDEST_TORCH
    macros = [f"TORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000"]
    if machine.windows:
        macros += ["NOMINMAX", "WIN32_LEAN_AND_MEAN"]
    if plan.toolkit:
        # Joined by a character that no shell or build tool needs quoted.
        built = "+".join(plan.architectures)
        macros += ["DACONV_WITH_CUDA", "USE_CUDA", f"DACONV_ARCHITECTURES={built}"]
    return macros
