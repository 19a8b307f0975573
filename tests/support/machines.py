"""Descriptions of machines, for testing the build's decisions without having them."""

from dataclasses import replace
from pathlib import Path

from daconv_build.machine import Compiler, Machine, Toolkit

GCC_13 = Compiler("GCC", 13)
MSVC_2022 = Compiler("MSVC", 1944)
CUDA_13 = Toolkit(
    nvcc=Path("cuda/bin/nvcc"),
    version=(13, 0),
    capabilities=(75, 80, 86, 87, 89, 90, 100, 110, 120),
    compilers={"GCC": range(16), "Clang": range(21), "MSVC": range(1920, 1950)},
)


def linux(compiler=GCC_13, **changes):
    """A workstation with an RTX 3080, CUDA 13.0 and a torch to match."""
    machine = Machine(
        windows=False,
        environ={},
        torch_version=(2, 11),
        torch_cuda=(13, 0),
        compiler=compiler,
        nvcc_compiler=compiler,
        other_compilers=(),
        toolkit=CUDA_13,
        has_driver=True,
        gpus=(86,),
        older_libstdcxx=None,
        has_ninja=True,
        text_encoding="UTF-8",
        folders=(Path("daconv"), Path("venv")),
    )
    return replace(machine, **changes)


def windows(compiler=MSVC_2022, **changes):
    """The same with Visual Studio 2022."""
    return linux(compiler, **{"windows": True, "text_encoding": "cp1252", **changes})
