"""Judge the compiler of the .cpp files (C++23), and choose one for nvcc (C++20)."""

from . import BuildError
from .machine import Compiler, Machine, Toolkit, dotted
from .visual_studio import RELEASES

X64_PROMPT = '"x64 Native Tools Command Prompt"'
OLDEST_FOR_CPP = {"GCC": 13, "Clang": 17, "MSVC": 1930}
OLDEST_FOR_NVCC = {"GCC": 12, "Clang": 14, "MSVC": 1930}


def check_compiler(machine: Machine) -> None:
    compiler = machine.compiler
    if compiler is None and machine.windows:
        raise BuildError(
            'cl.exe was not found. Install Visual Studio 2022 or its Build Tools with "Desktop '
            f'development with C++", and build from its {X64_PROMPT}.'
        )
    if compiler is None:
        raise BuildError(
            f"The C++ compiler {machine.environ.get('CXX', 'c++')!r} was not found. "
            "Install g++ or clang++, or name yours in CXX."
        )
    if not compiler.is_64_bit:
        raise BuildError(
            f"This prompt's cl.exe makes 32-bit code, and torch is 64-bit. Use the {X64_PROMPT}."
        )
    oldest = Compiler(compiler.name, OLDEST_FOR_CPP[compiler.name])
    if compiler.version < oldest.version:
        choose = f"build from its {X64_PROMPT}" if machine.windows else "name it in CXX"
        raise BuildError(
            f"{label(compiler)} is too old for C++23. Install {label(oldest)} or later, "
            f"and {choose}."
        )


def choose_nvcc_compiler(machine: Machine, toolkit: Toolkit) -> Compiler:
    """nvcc's own choice if that fits, or else the newest installed one that does."""
    user_flags = [machine.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND")]
    unchecked = any("-allow-unsupported-compiler" in flags for flags in user_flags)

    def fits(compiler: Compiler) -> bool:
        accepted = toolkit.compilers.get(compiler.name)
        return compiler.version >= OLDEST_FOR_NVCC[compiler.name] and (
            unchecked or accepted is None or compiler.version in accepted
        )

    own = machine.nvcc_compiler
    if own and fits(own):
        return own
    if others := list(filter(fits, machine.other_compilers)):
        return max(others, key=lambda compiler: (compiler.name == "GCC", compiler.version))
    raise BuildError(no_compiler_fits(machine, toolkit))


def no_compiler_fits(machine: Machine, toolkit: Toolkit) -> str:
    own = machine.nvcc_compiler
    family = "MSVC" if machine.windows else "GCC"
    accepted = toolkit.compilers.get(family, [OLDEST_FOR_NVCC[family]])
    newest = Compiler(family, accepted[-1])
    if own is None:
        cause = "nvcc's host compiler was not found"
    elif own.version < OLDEST_FOR_NVCC[own.name]:
        cause = f"nvcc's host compiler, {label(own)}, is too old for C++20"
    else:
        cause = f"CUDA {dotted(toolkit.version)} does not accept {label(own)}"
    if machine.windows:
        fix = f"install that and build from its {X64_PROMPT}"
    else:
        fix = f"install the package g++-{newest.version}, or name a compiler that fits in CC"
    return f"{cause}. The newest that nvcc takes is {label(newest)}: {fix}."


def label(compiler: Compiler) -> str:
    years = [release.year for release in RELEASES if release.first_msvc <= compiler.version]
    if compiler.name == "MSVC" and years:
        return f"Visual Studio {years[-1]} (MSVC {compiler.version / 100:.2f})"
    return f"{compiler.name} {compiler.version}"
