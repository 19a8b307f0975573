"""Describe this machine's compilers, CUDA toolkit and GPUs. Nothing is judged here."""

import ctypes
import locale
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from shutil import which

import torch

Version = tuple[int, int]

DEFAULT_NVCC = Path("/usr/local/cuda/bin/nvcc")


@dataclass(frozen=True)
class Compiler:
    name: str  # "MSVC", "GCC" or "Clang"
    version: int  # _MSC_VER, or the major version
    is_64_bit: bool = True
    command: str = field(default="", compare=False)

    @property
    def program(self) -> str:
        """The command without a launcher, such as ccache, or flags: nvcc takes neither."""
        return [word for word in shlex.split(self.command) if not word.startswith("-")][-1]


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: Version
    capabilities: tuple[int, ...]  # 86 stands for compute capability 8.6
    compilers: Mapping[str, range]  # the versions that nvcc accepts, by compiler name


@dataclass(frozen=True)
class Machine:
    windows: bool
    environ: Mapping[str, str]
    torch_version: Version
    torch_cuda: Version | None
    compiler: Compiler | None  # compiles the .cpp files
    nvcc_compiler: Compiler | None  # what nvcc takes for the host side of the .cu files
    other_compilers: tuple[Compiler, ...]  # installed, and could do that in its place
    toolkit: Toolkit | None
    has_driver: bool
    gpus: tuple[int, ...]  # their compute capabilities
    older_libstdcxx: Path | None  # the one that torch has loaded, if the compiler's is newer
    has_ninja: bool
    text_encoding: str  # what Python writes text files in
    folders: tuple[Path, ...]  # whose names go into the build's files


def describe_machine() -> Machine:
    windows = sys.platform == "win32"
    environ = os.environ
    toolkit = find_toolkit()
    if windows:
        compiler = nvcc_compiler = parse_msvc_banner(output_of("cl"))
    else:
        compiler = unix_compiler(environ.get("CXX", "c++"))
        nvcc_compiler = host_compiler_of(toolkit.nvcc) if toolkit else None
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    capabilities = map(torch.cuda.get_device_capability, range(gpu_count))
    return Machine(
        windows=windows,
        environ=environ,
        torch_version=parse_version(torch.__version__),
        torch_cuda=parse_version(torch.version.cuda) if torch.version.cuda else None,
        compiler=compiler,
        nvcc_compiler=nvcc_compiler,
        other_compilers=installed_compilers() if toolkit and not windows else (),
        toolkit=toolkit,
        has_driver=can_load("nvcuda.dll" if windows else "libcuda.so.1"),
        gpus=tuple(10 * major + minor for major, minor in capabilities),
        older_libstdcxx=find_older_libstdcxx(compiler),
        has_ninja=which("ninja") is not None,
        text_encoding=locale.getpreferredencoding(do_setlocale=False),
        folders=(Path.cwd(), Path(sys.prefix), Path(sys.base_prefix), Path(torch.__file__).parent),
    )


def output_of(*command: str) -> str:
    """What a program prints on both streams, or nothing if it cannot be started."""
    try:
        result = subprocess.run(command, input=b"", capture_output=True, check=False)
    except OSError:
        return ""
    return (result.stdout + result.stderr).decode(errors="replace")


def can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def parse_version(text: str) -> Version:
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def parse_msvc_banner(banner: str) -> Compiler | None:
    # The banner is translated, so only the number and the target's name can be relied on.
    version = re.search(r"(\d\d)\.(\d\d)\.\d+", banner)
    if version is None:
        return None
    return Compiler("MSVC", int(version[1] + version[2]), is_64_bit="x86" not in banner)


def unix_compiler(command: str) -> Compiler | None:
    macros = output_of(*shlex.split(command), "-dM", "-E", "-x", "c++", "-")
    for name, macro in (("Clang", "__clang_major__"), ("GCC", "__GNUC__")):
        if version := re.search(rf"#define {macro} (\d+)", macros):
            return Compiler(name, int(version[1]), command=command)
    return None


def host_compiler_of(nvcc: Path) -> Compiler | None:
    """Ask nvcc, which may be a wrapper that names its own compiler."""
    if named := os.environ.get("CC"):  # torch hands this to nvcc
        return unix_compiler(named)
    steps = output_of(str(nvcc), "--dryrun", "-E", "-x", "cu", os.devnull)
    preprocessor = re.search(r"^#\$ (?!\w+=)(.+?) -.* -E ", steps, re.MULTILINE)
    return unix_compiler(shlex.join(shlex.split(preprocessor[1]))) if preprocessor else None


def installed_compilers() -> tuple[Compiler, ...]:
    programs = {
        path.resolve(): path
        for folder in os.get_exec_path()
        for path in sorted(Path(folder).glob("*++*"))
        if re.fullmatch(r"(g|clang)\+\+(-\d+)?", path.name)
    }
    return tuple(filter(None, (unix_compiler(shlex.quote(str(p))) for p in programs.values())))


def find_older_libstdcxx(compiler: Compiler | None) -> Path | None:
    if sys.platform != "linux" or compiler is None:
        return None

    def compilers_own(name: str) -> Path:
        return Path(output_of(*shlex.split(compiler.command), f"-print-file-name={name}").strip())

    versioned = r"/.*/libstdc\+\+\.so\.6\.0\.(\d+)"
    loaded = re.search(versioned, os.fsdecode(Path("/proc/self/maps").read_bytes()))
    own = re.search(versioned, str(compilers_own("libstdc++.so").resolve()))
    if loaded and own and int(loaded[1]) < int(own[1]) and compilers_own("libstdc++.a").is_file():
        return Path(loaded[0])
    return None


def find_toolkit() -> Toolkit | None:
    """Look where torch looks. torch itself only does so if it was built with CUDA."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    # A stale variable must not hide a working nvcc, or the build would be CPU-only unasked.
    folders = [*([os.path.join(home, "bin")] if home else []), *os.get_exec_path()]
    found = [Path(hit) for folder in folders if (hit := which("nvcc", path=folder))]
    # An nvcc with no headers beside it is a link or a wrapper, so look on for the toolkit itself.
    candidates = [path for nvcc in found for path in (nvcc, nvcc.resolve())]
    if sys.platform != "win32":
        candidates.append(DEFAULT_NVCC)
    for nvcc in [*filter(host_config_of, candidates), *found]:
        if toolkit := describe_toolkit(nvcc):
            return toolkit
    return None


def describe_toolkit(nvcc: Path) -> Toolkit | None:
    release = re.search(r"release (\d+\.\d+)", output_of(str(nvcc), "--version"))
    if release is None:
        return None
    capabilities = re.findall(r"compute_(\d+)", output_of(str(nvcc), "--list-gpu-arch"))
    return Toolkit(
        nvcc=nvcc,
        version=parse_version(release[1]),
        capabilities=tuple(sorted({int(number) for number in capabilities})),
        compilers=parse_host_config(host_config_of(nvcc)),
    )


def host_config_of(nvcc: Path) -> str:
    # conda keeps the headers under targets/.
    patterns = ("include/crt/host_config.h", "targets/*/include/crt/host_config.h")
    headers = [header for pattern in patterns for header in nvcc.parent.parent.glob(pattern)]
    return headers[0].read_text(errors="replace") if headers else ""


def parse_host_config(header: str) -> dict[str, range]:
    """The compiler versions that a toolkit's crt/host_config.h lets through."""
    accepted = {}
    if gcc := re.search(r"#if __GNUC__ > (\d+)", header):
        accepted["GCC"] = range(int(gcc[1]) + 1)
    if clang := re.findall(r"#if \(__clang_major__ >= (\d+)\)", header):
        accepted["Clang"] = range(int(clang[-1]))  # earlier limits are for other systems
    if msvc := re.search(r"#if _MSC_VER < (\d+) \|\| _MSC_VER >= (\d+)", header):
        accepted["MSVC"] = range(int(msvc[1]), int(msvc[2]))
    return accepted
