"""`python -m daconv_build.cmake FILE` writes the build's recipe as CMake variables."""

import sys
import sysconfig
from pathlib import Path

from torch.utils.cpp_extension import COMMON_MSVC_FLAGS, COMMON_NVCC_FLAGS

from . import BuildError
from .environment import prepare_environment
from .extension import make_extension
from .machine import Machine, describe_machine, dotted
from .plan import plan_build
from .recipe import write_recipe


def cmake_variables(machine: Machine) -> dict[str, list[str]]:
    plan = plan_build(machine)
    # Both, because Visual Studio chooses between them after CMake has run.
    release, debug = (write_recipe(machine, plan, debug) for debug in (False, True))
    extension = make_extension(plan, release)
    python_libraries = [str(Path(sys.base_prefix, "libs"))] if machine.windows else []
    variables = {
        "SUMMARY": [plan.summary],
        "SUFFIX": [sysconfig.get_config_var("EXT_SUFFIX")],
        "SOURCES": release.sources,
        "INCLUDE_DIRS": cmake_paths(extension.include_dirs[:1]),
        "SYSTEM_DIRS": cmake_paths([*extension.include_dirs[1:], sysconfig.get_path("include")]),
        "LIBRARY_DIRS": cmake_paths([*extension.library_dirs, *python_libraries]),
        "LIBRARIES": [*extension.libraries, *release.library_files],
    }
    if plan.toolkit:
        variables["NVCC"] = [plan.toolkit.nvcc.as_posix()]
        variables["NVCC_VERSION"] = [dotted(plan.toolkit.version)]
    if plan.nvcc_compiler and plan.nvcc_compiler.command:
        variables["NVCC_COMPILER"] = [plan.nvcc_compiler.program]
    # What torch's BuildExtension adds under setup.py.
    torch_host = COMMON_MSVC_FLAGS if machine.windows else []
    torch_nvcc = COMMON_NVCC_FLAGS + [f"-Xcompiler={flag}" for flag in torch_host]
    for name, recipe in (("RELEASE", release), ("DEBUG", debug)):
        variables[f"CXX_{name}"] = torch_host + recipe.cxx_flags
        variables[f"CUDA_{name}"] = torch_nvcc + recipe.nvcc_flags
        variables[f"LINK_{name}"] = recipe.link_flags
    return variables


def cmake_paths(folders: list[str]) -> list[str]:
    return [Path(folder).as_posix() for folder in folders]


def main() -> None:
    prepare_environment()
    try:
        variables = cmake_variables(describe_machine())
    except BuildError as error:
        sys.exit(f"daconv: {error}")
    lines = [f"set(DACONV_{name} [==[{';'.join(items)}]==])\n" for name, items in variables.items()]
    Path(sys.argv[1]).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
