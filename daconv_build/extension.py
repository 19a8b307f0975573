"""Complete the recipe with the folders and libraries that torch gives every extension."""

from collections.abc import Callable

from setuptools import Extension
from torch.utils import cpp_extension

from .plan import Plan
from .recipe import SOURCE_ROOT, Recipe


def make_extension(plan: Plan, recipe: Recipe) -> Extension:
    if plan.toolkit:
        cpp_extension.CUDA_HOME = str(plan.toolkit.nvcc.parents[1])
    nvcc_flags = list(recipe.nvcc_flags)
    if plan.nvcc_compiler and plan.nvcc_compiler.command:
        nvcc_flags += ["-ccbin", plan.nvcc_compiler.program]
    make: Callable[..., Extension] = (
        cpp_extension.CUDAExtension if plan.toolkit else cpp_extension.CppExtension
    )
    return make(
        "daconv._C",
        recipe.sources,
        include_dirs=[str(SOURCE_ROOT.resolve())],
        libraries=list(recipe.libraries),
        extra_objects=recipe.library_files,
        extra_compile_args={"cxx": recipe.cxx_flags, "nvcc": nvcc_flags},
        extra_link_args=recipe.link_flags,
    )
