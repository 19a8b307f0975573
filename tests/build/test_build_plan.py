"""What the build decides, and what it says, on machines of every kind."""

from dataclasses import replace
from pathlib import Path

import pytest

from daconv_build import BuildError
from daconv_build.architectures import runs_on
from daconv_build.machine import Compiler
from daconv_build.plan import plan_build, plan_pip_build
from daconv_build.recipe import write_recipe
from support.machines import CUDA_13, GCC_13, linux, windows

GCC_16 = Compiler("GCC", 16)
CUDA_12_4 = replace(CUDA_13, version=(12, 4))
ABROAD = (Path("daconv"), Path("Jos\u00e9/venv"))


def arch_list(text):
    return {"TORCH_CUDA_ARCH_LIST": text}


@pytest.mark.parametrize(
    ("machine", "cause", "fix"),
    [
        (windows(None), "cl.exe was not found", "Desktop development with C++"),
        (windows(Compiler("MSVC", 1944, is_64_bit=False)), "32-bit", "x64 Native Tools"),
        (windows(Compiler("MSVC", 1950)), "accept Visual Studio 2026", "is Visual Studio 2022"),
        (windows(Compiler("MSVC", 1916)), "2017 (MSVC 19.16) is too old", "Studio 2022"),
        (windows(torch_cuda=None), "has no CUDA", "pip install --no-build-isolation ."),
        (linux(None), "'c++' was not found", "CXX"),
        (linux(nvcc_compiler=None), "host compiler was not found", "CC"),
        (linux(GCC_16, other_compilers=(GCC_16,)), "accept GCC 16", "the package g++-15"),
        (linux(nvcc_compiler=Compiler("GCC", 9)), "too old for C++20", "the package g++-15"),
        (linux(Compiler("GCC", 12)), "too old for C++23", "GCC 13 or later"),
        (linux(toolkit=CUDA_12_4, torch_cuda=(12, 8)), "12.4", "need 12.5 or later"),
        (linux(has_ninja=False), "ninja was not found", "pip install ninja"),
        (windows(has_ninja=False), "ninja was not found", "pip install ninja"),
        (windows(folders=ABROAD), "Jos\u00e9", "PYTHONUTF8=1"),
        (linux(environ=arch_list("Volta+Tegra")), "capability 7.2", "Remove Volta+Tegra"),
        (linux(torch_cuda=(12, 8)), "is for CUDA 12.8", "pip install --no-build-isolation ."),
        (linux(torch_cuda=None, gpus=()), "has no CUDA", "DACONV_CPU_ONLY=1"),
        (linux(torch_cuda=None, has_driver=False, environ=arch_list("8.6")), "no CUDA", "Install"),
        (linux(torch_version=(2, 9)), "torch 2.9 lacks", "2.10 or later"),
        (linux(environ=arch_list("7.0;8.6")), "capability 7.0", "Remove 7.0"),
        (linux(environ=arch_list("sm_86")), "'sm_86'", "like 8.6"),
        (linux(gpus=(61,)), "capability 6.1", "older CUDA toolkit"),
        (linux(environ={"DACONV_CPU_ONLY": "maybe"}), "'maybe'", "1 or 0"),
    ],
)
def test_a_build_that_would_fail_stops_with_cause_and_fix(machine, cause, fix):
    with pytest.raises(BuildError) as error:
        plan_pip_build(machine)
    assert cause in str(error.value)
    assert fix in str(error.value)


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (linux(toolkit=None), "nvcc was not found"),
        (linux(toolkit=CUDA_12_4, has_driver=False, gpus=()), "need 12.5 or later"),
        (linux(torch_cuda=None, has_driver=False, gpus=()), "has no CUDA"),
        (windows(torch_cuda=None, environ={"DACONV_CPU_ONLY": "1 "}), "DACONV_CPU_ONLY"),
    ],
)
def test_a_cpu_only_build_says_why(machine, reason):
    plan = plan_build(machine)
    assert plan.toolkit is None
    assert plan.summary.startswith("CPU only")
    assert reason in plan.summary


@pytest.mark.parametrize(
    ("machine", "architectures"),
    [
        (windows(), "sm_86"),
        (linux(torch_cuda=(13, 2)), "sm_86"),
        (linux(gpus=(90, 75, 90)), "sm_75 sm_90a"),
        (linux(gpus=(130,)), "compute_120"),
        (linux(gpus=(), has_driver=False), "sm_75 sm_80 compute_80 sm_90a"),
        (linux(environ=arch_list("9.0")), "sm_90a"),
        (linux(environ=arch_list("9.0a+PTX")), "sm_90a compute_90"),
        (linux(environ=arch_list("7.5 Ampere")), "sm_75 sm_80 sm_86 compute_86"),
        (linux(environ=arch_list("Ampere+Tegra;Blackwell+Tegra")), "sm_87 sm_110"),
        (linux(environ=arch_list("Ampere+Tegra+PTX")), "sm_87 compute_87"),
        (linux(environ=arch_list("Blackwell")), "sm_100 sm_120 compute_120"),
        (linux(environ=arch_list("native")), "sm_86"),
    ],
)
def test_architectures(machine, architectures):
    assert plan_build(machine).architectures == tuple(architectures.split())


@pytest.mark.parametrize("gpu", [75, 80, 86, 89, 90, 100, 120])
def test_the_build_without_a_gpu_runs_on_turing_and_later(gpu):
    assert any(runs_on(name, gpu) for name in plan_build(linux(gpus=())).architectures)


@pytest.mark.parametrize(
    ("name", "gpu"), [("sm_86", 80), ("sm_86", 90), ("sm_90a", 100), ("compute_80", 75)]
)
def test_code_that_a_gpu_cannot_run(name, gpu):
    assert not runs_on(name, gpu)


def test_nvccs_limit_does_not_bind_the_compiler_of_the_cpp_files():
    plan = plan_build(linux(GCC_16, nvcc_compiler=Compiler("GCC", 12), other_compilers=(GCC_13,)))
    assert (plan.nvcc_compiler.version, plan.summary) == (12, "CPU and CUDA 13.0 (sm_86)")


def test_the_newest_installed_gcc_that_fits_stands_in_for_one_that_does_not():
    others = [GCC_13, Compiler("GCC", 14, command="g++-14"), GCC_16, Compiler("Clang", 19)]
    plan = plan_build(linux(GCC_16, other_compilers=others))
    assert plan.nvcc_compiler.program == "g++-14"
    assert plan.summary.endswith("with GCC 14 (g++-14) for nvcc in place of GCC 16")


def test_any_folder_name_will_do_with_utf8():
    assert plan_pip_build(windows(folders=ABROAD, text_encoding="utf-8")).toolkit
    assert plan_pip_build(linux(folders=ABROAD)).toolkit


def test_nvccs_own_override_lets_a_newer_compiler_through():
    environ = {"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}
    assert plan_build(windows(Compiler("MSVC", 1950), environ=environ)).toolkit


def test_a_toolkit_that_rejects_an_update_of_visual_studio_names_both_versions():
    toolkit = replace(CUDA_13, compilers={"MSVC": range(1910, 1940)})
    with pytest.raises(BuildError, match=r"MSVC 19\.44.*MSVC 19\.39"):
        plan_build(windows(toolkit=toolkit))


@pytest.fixture
def recipe_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("csrc/cuda").mkdir(parents=True)
    for name in ("ops.cpp", "params.h", "cuda/launch.cpp", "cuda/kernel.cu"):
        Path("csrc", name).touch()
    return lambda machine, debug=False: write_recipe(machine, plan_build(machine), debug)


def test_cuda_sources_and_libraries_come_only_with_a_toolkit(recipe_for):
    with_cuda, without = recipe_for(linux()), recipe_for(linux(toolkit=None))
    assert with_cuda.sources == ["csrc/cuda/kernel.cu", "csrc/cuda/launch.cpp", "csrc/ops.cpp"]
    assert with_cuda.libraries == ["cublas"]  # never libcuda, which comes with the driver
    assert (without.sources, without.libraries) == (["csrc/ops.cpp"], [])
    assert "-DDACONV_WITH_CUDA" not in without.cxx_flags


@pytest.mark.parametrize(
    ("machine", "cpp"), [(linux(), "-std=c++23"), (windows(), "/std:c++latest")]
)
def test_each_language_has_its_standard(machine, cpp, recipe_for):
    recipe = recipe_for(machine)
    assert [flag for flag in recipe.cxx_flags if "std" in flag] == [cpp]
    assert [flag for flag in recipe.nvcc_flags if "std" in flag] == ["-std=c++20"]


def test_the_module_links_the_libstdcxx_that_it_will_meet(recipe_for):
    assert not recipe_for(linux()).link_flags
    recipe = recipe_for(linux(older_libstdcxx=Path("libstdc++.so.6.0.30")))
    assert recipe.library_files == ["libstdc++.so.6.0.30"]
    assert "-static-libstdc++" in recipe.link_flags


def test_windows_gets_msvc_flags_for_both_compilers(recipe_for):
    recipe = recipe_for(windows())
    for flag in ("/O2", "/bigobj", "/permissive-", "/Zc:preprocessor"):
        assert flag in recipe.cxx_flags
        assert f"-Xcompiler={flag}" in recipe.nvcc_flags
    assert all(flag.startswith(("/", "-D")) for flag in recipe.cxx_flags)
    assert {"-DNOMINMAX", "-gencode=arch=compute_86,code=sm_86"} <= set(recipe.nvcc_flags)


def test_a_windows_debug_build_keeps_the_release_runtime(recipe_for):
    recipe = recipe_for(windows(), debug=True)
    assert {"/Od", "/Zi"} <= set(recipe.cxx_flags)
    assert "-G" in recipe.nvcc_flags
    assert recipe.link_flags == ["/DEBUG"]
    flags = " ".join(recipe.cxx_flags + recipe.nvcc_flags)
    assert not any(flag in flags for flag in ("/MDd", "_DEBUG", "/O2"))


def test_line_numbers_leave_the_optimiser_on(recipe_for):
    recipe = recipe_for(linux(environ={"DACONV_LINEINFO": "1"}))
    assert "-lineinfo" in recipe.nvcc_flags
    assert "-G" not in recipe.nvcc_flags
    assert "-O3" in recipe.cxx_flags
