"""The sources and flags of daconv._C, for setup.py and CMake alike."""

from dataclasses import dataclass
from pathlib import Path

from .architectures import gencode_flag
from .machine import Machine
from .plan import OLDEST_TORCH, Plan, switched_on

SOURCE_ROOT = Path("csrc")

TARGET_MACRO = "TORCH_TARGET_VERSION=0x{:02x}{:02x}000000000000".format(*OLDEST_TORCH)
WINDOWS_MACROS = ["NOMINMAX", "WIN32_LEAN_AND_MEAN"]
MSVC_FLAGS = ["/bigobj", "/permissive-", "/Zc:preprocessor"]
# GCC vectorises loops with comparisons only without trapping math. No value changes.
GCC_FLAGS = ["-fvisibility=hidden", "-fno-trapping-math"]
# Python's own flags include -fwrapv, which would hide signed overflow.
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-wrapv"]


@dataclass(frozen=True)
class Recipe:
    sources: list[str]
    cxx_flags: list[str]
    nvcc_flags: list[str]
    link_flags: list[str]
    libraries: list[str]  # beyond those that every torch extension links
    library_files: list[str]


def write_recipe(machine: Machine, plan: Plan, debug: bool) -> Recipe:
    host = host_flags(machine.windows, debug)
    # Macros go in as flags: on Windows without ninja, torch hands nvcc no define_macros.
    macros = [f"-D{macro}" for macro in macros_for(machine, plan)]
    nvcc = ["-std=c++20", *(f"-Xcompiler={flag}" for flag in host), *macros]
    nvcc += map(gencode_flag, plan.architectures)
    if debug:
        nvcc.append("-G")
    elif switched_on(machine, "DACONV_LINEINFO"):
        nvcc.append("-lineinfo")
    # MSVC 2022 has no switch for C++23 alone before its update 17.13.
    cxx = ["/std:c++latest" if machine.windows else "-std=c++23", *host, *macros]
    link = ["/DEBUG"] if debug and machine.windows else []
    if switched_on(machine, "DACONV_SANITIZE"):
        cxx += [*SANITIZERS, "-O1", "-g1", "-fno-omit-frame-pointer"]
        link += SANITIZERS
    library_files = []
    if machine.older_libstdcxx:
        # A process has one libstdc++, and torch has chosen it. Whatever that one lacks comes
        # from the compiler's static library, or the module would not load.
        library_files.append(str(machine.older_libstdcxx))
        link += ["-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"]
    return Recipe(
        sources=find_sources(with_cuda=plan.toolkit is not None),
        cxx_flags=cxx,
        nvcc_flags=nvcc,
        link_flags=link,
        libraries=["cublas"] if plan.toolkit else [],
        library_files=library_files,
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
        return MSVC_FLAGS + (["/Od", "/Zi", "/FS", "/GL-"] if debug else ["/O2"])
    return GCC_FLAGS + (["-O0", "-g"] if debug else ["-O3", "-g0"])


def macros_for(machine: Machine, plan: Plan) -> list[str]:
    macros = [TARGET_MACRO, *(WINDOWS_MACROS if machine.windows else [])]
    if plan.toolkit:
        # Joined by a character that no shell or build tool needs quoted.
        built = "+".join(plan.architectures)
        macros += ["DACONV_WITH_CUDA", "USE_CUDA", f"DACONV_ARCHITECTURES={built}"]
        macros.append(f"DACONV_CUDA_MAJOR={plan.toolkit.version[0]}")
    return macros
