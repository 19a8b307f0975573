"""`python -m daconv doctor`: what is installed, whether it computes, and what to do if not."""

import platform
import sys
from importlib import metadata
from pathlib import Path

import torch

from daconv._extension import load_extension
from daconv_build import BuildError
from daconv_build.architectures import runs_on
from daconv_build.compilers import label
from daconv_build.environment import prepare_environment
from daconv_build.machine import Machine, describe_machine, dotted
from daconv_build.plan import check_torch, plan_pip_build

PACKAGE = Path(__file__).parents[1]
REBUILD = "run `pip install --no-build-isolation .` in daconv's source folder"


def run_doctor() -> int:
    """Prints the report and returns the exit status."""
    prepare_environment()
    machine = describe_machine()
    show_machine(machine)
    build_problem = try_planning(machine)
    problems = find_problems(machine)
    print(f"\n{verdict(problems, build_problem)}")
    return 1 if problems else 0


def verdict(problems: list[str], build_problem: str | None) -> str:
    """A wheel needs no compiler, so a build that would stop is no fault of the installation."""
    lines = [f"Problem: {problem}" for problem in problems]
    if build_problem:
        opening = "Also," if problems else "daconv works as it is installed, but"
        lines.append(f"{opening} a new build would stop: {build_problem}")
    return "\n".join(lines) or "No problems found."


def show(name: str, value: object) -> None:
    print(f"{name:<12}{value}", flush=True)  # so that a crash leaves the lines before it


def show_machine(machine: Machine) -> None:
    try:
        version = metadata.version("daconv")
    except metadata.PackageNotFoundError:
        version = "not installed"
    toolkit = machine.toolkit
    show("daconv", f"{version}, running from {PACKAGE}")
    show("Python", f"{platform.python_version()} on {platform.platform()}, {sys.executable}")
    cuda = f"for CUDA {dotted(machine.torch_cuda)}" if machine.torch_cuda else "without CUDA"
    show("torch", f"{torch.__version__}, {cuda}")
    show("compiler", label(machine.compiler) if machine.compiler else "not found")
    show("nvcc", f"{dotted(toolkit.version)}, {toolkit.nvcc}" if toolkit else "not found")
    if machine.nvcc_compiler and not machine.windows:
        show("nvcc's host", label(machine.nvcc_compiler))
    for index, gpu in enumerate(machine.gpus):
        name = torch.cuda.get_device_name(index)
        show(f"GPU {index}", f"{name}, compute capability {dotted(divmod(gpu, 10))}")
    if not machine.gpus:
        show("GPU", "none that torch can use")


def try_planning(machine: Machine) -> str | None:
    try:
        show("a new build", f"would be for {plan_pip_build(machine).summary}")
    except BuildError as error:
        show("a new build", "would stop")
        return str(error)
    return None


def find_problems(machine: Machine) -> list[str]:
    try:
        check_torch(machine)
        extension = load_extension()
    except BuildError as error:
        return [str(error)]
    except ImportError as error:
        show("extension", "does not load")
        return [explain_load_failure(error.__cause__ or error)]
    architectures = extension.architectures.split("+") if extension.with_cuda else []
    show("built for", ", ".join(["CPU", *architectures]))

    problems = [driver_problem(machine), try_device("cpu")]
    for index, gpu in enumerate(machine.gpus):
        problems.append(gpu_problem(machine, gpu, architectures) or try_device(f"cuda:{index}"))
    return list(dict.fromkeys(filter(None, problems)))


def explain_load_failure(error: BaseException) -> str:
    text = str(error)
    if getattr(error, "name", None) == "daconv._C" and isinstance(error, ModuleNotFoundError):
        cause = f"{PACKAGE} holds no extension for this Python"
    elif "GLIBCXX_" in text or "CXXABI_" in text:
        cause = "It was built for a newer libstdc++ than this Python loads"
    elif any(part in text for part in ("for CUDA", "libcu", "_cuda", "DLL load failed")):
        cause = "It has to be built for the CUDA version of this torch"
    else:
        cause = "The file is damaged, or was built for another system"
    return f"The extension does not load ({text}). {cause}: {REBUILD}."


def driver_problem(machine: Machine) -> str | None:
    if machine.gpus or not machine.has_driver or "CUDA_VISIBLE_DEVICES" in machine.environ:
        return None
    if machine.torch_cuda is None:
        return (
            "There is an NVIDIA driver, but this torch has no CUDA. Install a torch for CUDA from "
            f"pytorch.org, and {REBUILD}."
        )
    return (
        "There is an NVIDIA driver, but torch finds no GPU. Check that `nvidia-smi` lists one, "
        f"and that it reports CUDA {machine.torch_cuda[0]} or later."
    )


def gpu_problem(machine: Machine, gpu: int, architectures: list[str]) -> str | None:
    if machine.torch_cuda is None:
        return None  # ROCm, which gets the plain-PyTorch form
    if not architectures:
        return (
            "daconv was built for CPU only, so the GPU gets the slow plain-PyTorch form. With the "
            f"CUDA {machine.torch_cuda[0]} toolkit installed and DACONV_CPU_ONLY unset, {REBUILD}."
        )
    if not any(runs_on(name, gpu) for name in architectures):
        return (
            f"None of the kernels ({', '.join(architectures)}) runs on compute capability "
            f"{dotted(divmod(gpu, 10))}. Unset TORCH_CUDA_ARCH_LIST and {REBUILD}."
        )
    return None


def try_device(device: str) -> str | None:
    from daconv.tools.self_check import TRIALS, run_trial  # needs the extension

    for trial in TRIALS[torch.device(device).type]:
        try:
            family, error = run_trial(trial, device)
        except (RuntimeError, ValueError) as failure:
            return f"The check in {trial.name} failed on {device}: {failure}"
        show(device, f"{trial.name}: family {family}, forward and backward error {error:.1e}")
        if not error <= trial.tolerance:
            return (
                f"Results in {trial.name} on {device} are wrong: the error is {error:.1e}, and "
                f"{trial.tolerance:.0e} is allowed. Please report this output."
            )
    return None
