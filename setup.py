"""Build daconv._C. The checks, sources and flags come from daconv_build, as they do for CMake."""

import sys
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).resolve().parent))

try:
    from torch.utils import cpp_extension
except ModuleNotFoundError as error:
    sys.exit(f"daconv: {error}. Run `pip install torch setuptools ninja` first.")

from daconv_build import BuildError
from daconv_build.environment import prepare_environment
from daconv_build.machine import describe_machine
from daconv_build.plan import plan_build
from daconv_build.recipe import SOURCE_ROOT, write_recipe

prepare_environment()
machine = describe_machine()
try:
    plan = plan_build(machine)
    recipe = write_recipe(machine, plan)
except BuildError as error:
    sys.exit(f"daconv: {error}")

print(f"daconv: building for {plan.summary}", file=sys.stderr)
if plan.toolkit:
    cpp_extension.CUDA_HOME = str(plan.toolkit.nvcc.parents[1])
make_extension = cpp_extension.CUDAExtension if plan.toolkit else cpp_extension.CppExtension

setup(
    ext_modules=[
        make_extension(
            "daconv._C",
            recipe.sources,
            include_dirs=[str(SOURCE_ROOT.resolve())],
            libraries=recipe.libraries,
            extra_compile_args={"cxx": recipe.cxx_flags, "nvcc": recipe.nvcc_flags},
            extra_link_args=recipe.link_flags,
        )
    ],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
    # setuptools would overlook changed flags and headers. With ninja, builds stay incremental.
    options={"build_ext": {"force": True}},
)
