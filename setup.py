"""Build daconv._C. The checks, sources and flags come from daconv_build, as they do for CMake."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))

try:
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension
except ModuleNotFoundError as error:
    sys.exit(f"daconv: {error}. Run `pip install torch numpy setuptools wheel ninja` first.")

from daconv_build import BuildError
from daconv_build.environment import prepare_environment
from daconv_build.extension import make_extension
from daconv_build.machine import describe_machine
from daconv_build.plan import plan_pip_build, switched_on
from daconv_build.recipe import write_recipe


class BuildForCheckoutToo(BuildExtension):
    """In the checkout's root the source folder hides an installed copy, so it gets the module."""

    def run(self) -> None:
        super().run()
        if not self.inplace:
            self.copy_extensions_to_source()


prepare_environment()
machine = describe_machine()
try:
    plan = plan_pip_build(machine)
    recipe = write_recipe(machine, plan, debug=switched_on(machine, "DACONV_DEBUG"))
except BuildError as error:
    sys.exit(f"daconv: {error}")
print(f"daconv: building for {plan.summary}", file=sys.stderr)

setup(
    license="MIT",
    zip_safe=False,  # older setuptools would install a zipped egg
    ext_modules=[make_extension(plan, recipe)],  # torch's CUDAExtension, or CppExtension
    cmdclass={"build_ext": BuildForCheckoutToo},
    # setuptools would overlook changed flags and headers. With ninja, builds stay incremental.
    options={"build_ext": {"force": True}},
)
