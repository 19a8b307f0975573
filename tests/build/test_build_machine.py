"""Finding compilers and toolkits."""

import json
import os
import sys
from pathlib import Path

import pytest

from daconv_build import machine, visual_studio
from daconv_build.machine import Compiler, find_toolkit, parse_host_config, parse_msvc_banner
from support.machines import CUDA_13

needs_sh = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")

HOST_CONFIG = """
#if __GNUC__ > 15
#if defined(__HORIZON__)
#if (__clang_major__ >= 20) || (__clang_major__ < 3)
#if (__clang_major__ >= 21) || (__clang_major__ < 3)
#if _MSC_VER < 1920 || _MSC_VER >= 1950
"""


@pytest.mark.parametrize(
    ("banner", "expected"),
    [
        ("Microsoft (R) C/C++ Optimizing Compiler Version 19.44.35207 for x64", (1944, True)),
        ("Microsoft (R) C/C++ Optimizing Compiler Version 19.29.30154 for x86", (1929, False)),
        ("Microsoft (R) C/C++-Optimierungscompiler Version 19.38.33130 f\ufffdr x64", (1938, True)),
        ("\ufffd\ufffd x86 \ufffd Microsoft (R) C/C++ \ufffd 19.40.33811 \ufffd", (1940, False)),
    ],
)
def test_msvc_banner_in_any_language(banner, expected):
    assert parse_msvc_banner(banner) == Compiler("MSVC", *expected)


def test_accepted_compilers_come_from_the_toolkits_header():
    assert parse_host_config(HOST_CONFIG) == CUDA_13.compilers


def write_program(path, output=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)
    return path


def write_toolkit(home, version):
    (home / "include/crt").mkdir(parents=True)
    (home / "include/crt/host_config.h").write_text(HOST_CONFIG)
    return write_program(home / "bin/nvcc", f"release {version}, compute_86 compute_75")


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine whose only programs are those that the test puts in bin/."""
    monkeypatch.setattr(machine, "DEFAULT_NVCC", tmp_path / "default/bin/nvcc")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for variable in ("CUDA_HOME", "CUDA_PATH", "CC"):
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / "bin").mkdir()
    return tmp_path


def test_no_toolkit(bare):
    assert find_toolkit() is None


@needs_sh
def test_cuda_home_wins_unless_it_is_stale(bare, monkeypatch):
    write_toolkit(bare, "12.8")
    write_toolkit(bare / "chosen one", "13.0")
    monkeypatch.setenv("CUDA_HOME", str(bare / "chosen one"))
    assert (find_toolkit().version, find_toolkit().capabilities) == ((13, 0), (75, 86))
    monkeypatch.setenv("CUDA_HOME", str(bare / "removed"))
    assert find_toolkit().version == (12, 8)


@needs_sh
def test_a_link_leads_to_its_toolkit(bare):
    nvcc = write_toolkit(bare / "cuda", "13.0")
    (bare / "bin/nvcc").symlink_to(nvcc)
    assert find_toolkit().nvcc == nvcc.resolve()


@needs_sh
def test_a_toolkit_in_the_default_place_needs_no_variable(bare):
    nvcc = write_toolkit(bare / "default", "13.0")
    assert find_toolkit().nvcc == nvcc


@needs_sh
def test_nvcc_is_asked_for_its_host_compiler(bare, monkeypatch):
    write_program(bare / "bin/gcc", "#define __GNUC__ 16")
    write_program(bare / "old gcc/g++", "#define __GNUC__ 12")
    steps = f'#$ FLAGS=a -b -E c\n#$ "{bare}/old gcc"/g++ -D__CUDA_ARCH__=750 -E -x c++ -m64'
    nvcc = write_program(bare / "bin/nvcc", steps)
    found = machine.host_compiler_of(nvcc)
    assert (found, found.program) == (Compiler("GCC", 12), f"{bare}/old gcc/g++")
    monkeypatch.setenv("CC", "gcc -pthread")
    found = machine.host_compiler_of(nvcc)
    assert (found, found.program) == (Compiler("GCC", 16), "gcc")


@needs_sh
def test_installed_compilers_are_found_by_their_usual_names(bare):
    for name, macro in (("g++-14", "__GNUC__ 14"), ("clang++", "__clang_major__ 19")):
        write_program(bare / "bin" / name, f"#define {macro}")
    write_program(bare / "bin/x86_64-w64-mingw32-g++", "#define __GNUC__ 15")
    assert set(machine.installed_compilers()) == {Compiler("GCC", 14), Compiler("Clang", 19)}


@pytest.mark.parametrize(
    ("installed", "accepted", "expected"),
    [
        ((16, 17, 18), range(1920, 1950), 17),
        ((16, 17, 18), None, 18),
        ((18,), range(1920, 1950), 18),
    ],
)
def test_the_newest_visual_studio_that_nvcc_accepts(installed, accepted, expected):
    studios = {major: Path(str(major)) for major in installed}
    assert visual_studio.choose_studio(studios, accepted) == studios[expected]


@needs_sh
def test_a_plain_prompt_becomes_a_developer_prompt(bare, monkeypatch):
    write_toolkit(bare, "13.0")
    listing = [
        {"installationVersion": "18.0.1", "installationPath": "VS 2026"},
        {"installationVersion": "17.14.2", "installationPath": "VS 2022"},
    ]
    write_program(bare / "Microsoft Visual Studio/Installer/vswhere.exe", json.dumps(listing))
    monkeypatch.setattr(
        visual_studio,
        "x64_prompt_variables",
        lambda studio: {"VSINSTALLDIR": str(studio), "VSCMD_ARG_TGT_ARCH": "x64"},
    )
    environ = {"PATH": os.environ["PATH"], "PROGRAMFILES(X86)": str(bare)}
    visual_studio.enter_developer_prompt(environ)
    assert (environ["VSINSTALLDIR"], environ["DISTUTILS_USE_SDK"]) == ("VS 2022", "1")


@needs_sh
def test_the_users_developer_prompt_is_kept(bare):
    write_program(bare / "bin/cl")
    prompt = {"PATH": os.environ["PATH"], "VSCMD_ARG_TGT_ARCH": "x64"}
    environ = dict(prompt)
    visual_studio.enter_developer_prompt(environ)
    assert environ == {**prompt, "DISTUTILS_USE_SDK": "1"}


def test_without_visual_studio_nothing_is_set(bare):
    prompt = {"PATH": os.environ["PATH"], "PROGRAMFILES(X86)": str(bare)}
    environ = dict(prompt)
    visual_studio.enter_developer_prompt(environ)
    assert environ == prompt
