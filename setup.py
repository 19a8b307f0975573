import os
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

with_cuda = os.environ.get("DACONV_CPU_ONLY") != "1"
files = sorted(p for p in Path("csrc").rglob("*") if with_cuda or "cuda" not in p.parts)
macros = [("TORCH_TARGET_VERSION", "0x020a000000000000")]
if with_cuda:
    macros += [("DACONV_WITH_CUDA", None), ("USE_CUDA", None)]

setup(
    name="daconv",
    packages=["daconv"],
    ext_modules=[
        (CUDAExtension if with_cuda else CppExtension)(
            "daconv._C",
            [p.as_posix() for p in files if p.suffix in (".cpp", ".cu")],
            include_dirs=[str(Path("csrc").resolve())],
            define_macros=macros,
            libraries=["cublas"] if with_cuda else [],
            extra_compile_args={"cxx": ["-O3", "-g0"], "nvcc": ["-O3"]},
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
