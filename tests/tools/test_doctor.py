import io
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
import torch

import daconv
import daconv_build
from daconv import _C
from daconv.__main__ import main
from daconv.tools import doctor, self_check
from support.machines import linux, windows


def test_a_working_device_passes(device, capsys):
    assert doctor.try_device(device) is None
    assert "family" in capsys.readouterr().out


def test_the_report(monkeypatch, capsys):
    monkeypatch.setattr(
        doctor, "describe_machine", lambda: windows(None, has_driver=False, gpus=())
    )
    assert doctor.run_doctor() == 0  # a wheel needs no compiler
    report = capsys.readouterr().out
    for fact in (torch.__version__, "cl.exe was not found", "built for   CPU"):
        assert fact in report
    assert "works as it is installed, but a new build would stop" in report
    assert "No problems" not in report


def test_the_verdict_agrees_with_the_findings():
    assert doctor.verdict([], None) == "No problems found."
    assert doctor.verdict(["A."], None) == "Problem: A."
    assert doctor.verdict(["A."], "B.") == "Problem: A.\nAlso, a new build would stop: B."


def test_output_survives_a_code_page_that_lacks_a_letter(monkeypatch):
    file = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", file)
    monkeypatch.setattr(doctor, "PACKAGE", Path("\u6df1\u5ea6"))
    monkeypatch.setattr(doctor, "describe_machine", lambda: windows(has_driver=False, gpus=()))
    assert main(["doctor"]) == 0
    assert rb"running from \u6df1\u5ea6" in file.buffer.getvalue()


@pytest.mark.parametrize("factor", [1.01, math.nan])
def test_a_wrong_gradient_is_a_problem(factor, monkeypatch):
    def faulty(input, depth, *arguments, **options):
        depth.register_hook(lambda gradient: gradient * factor)
        return daconv.depth_aware_conv2d(input, depth, *arguments, **options)

    monkeypatch.setattr(self_check, "depth_aware_conv2d", faulty)
    assert "are wrong" in doctor.try_device("cpu")


def test_a_gpu_without_kernels_is_a_problem():
    assert "CPU only" in doctor.gpu_problem(linux(), 86, [])
    assert "compute capability 8.6" in doctor.gpu_problem(linux(), 86, ["sm_75", "sm_90a"])
    assert doctor.gpu_problem(linux(), 86, ["sm_80"]) is None


def test_a_driver_that_torch_cannot_use_is_a_problem():
    machine = windows(gpus=())
    assert "nvidia-smi" in doctor.driver_problem(machine)
    assert "has no CUDA" in doctor.driver_problem(replace(machine, torch_cuda=None))
    assert doctor.driver_problem(replace(machine, environ={"CUDA_VISIBLE_DEVICES": ""})) is None


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("libcudart.so.13: cannot open shared object file", "CUDA version"),
        ("libstdc++.so.6: version `GLIBCXX_3.4.35' not found", "newer libstdc++"),
    ],
)
def test_a_missing_library_is_explained(error, cause):
    assert cause in doctor.explain_load_failure(ImportError(error))


def test_kernels_for_another_cuda_are_refused_where_they_would_run(monkeypatch):
    machine = linux(has_driver=False, gpus=())
    monkeypatch.setattr(_C, "cuda_major", 13)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert doctor.load_extension() is _C
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    (problem,) = doctor.find_problems(machine)
    assert "built for CUDA 13, and torch for CUDA 12.8" in problem
    assert "--no-build-isolation" in problem


@pytest.mark.slow
@pytest.mark.parametrize(("damaged", "cause"), [(False, "holds no extension"), (True, "damaged")])
def test_the_command_works_without_the_extension(damaged, cause, tmp_path):
    for package in (daconv, daconv_build):
        source = Path(package.__file__).parent
        shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("_C.*"))
    if damaged:
        (tmp_path / "daconv" / f"_C{EXTENSION_SUFFIXES[0]}").write_bytes(b"cut short")
    # -S, or an editable install would supply the real extension.
    start = (
        f"import sys, runpy; sys.path += {sys.path!r}; runpy.run_module('daconv', {{}}, '__main__')"
    )
    command = [sys.executable, "-S", "-c", start, "doctor"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert torch.__version__ in result.stdout, result.stderr
    assert ("CUDA version" if damaged and sys.platform == "win32" else cause) in result.stdout
