"""Enter a Visual Studio developer prompt on the user's behalf."""

import json
import subprocess
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from shutil import which
from typing import NamedTuple

from .machine import find_toolkit, output_of


class Release(NamedTuple):
    year: int
    major: int
    first_msvc: int  # as _MSC_VER


RELEASES = (
    Release(2017, 15, 1910),
    Release(2019, 16, 1920),
    Release(2022, 17, 1930),
    Release(2026, 18, 1950),
)


def enter_developer_prompt(environ: MutableMapping[str, str]) -> None:
    """Keep the prompt that the user chose, or else enter the best x64 one."""
    if which("cl", path=environ["PATH"]) is None:
        toolkit = find_toolkit()
        accepted = toolkit.compilers.get("MSVC") if toolkit else None
        if studio := choose_studio(installed_studios(environ), accepted):
            environ.update(x64_prompt_variables(studio))
    if "VSCMD_ARG_TGT_ARCH" in environ:
        # Stops setuptools from activating a second, possibly different, Visual Studio.
        environ.setdefault("DISTUTILS_USE_SDK", "1")


def installed_studios(environ: Mapping[str, str]) -> dict[int, Path]:
    """The installations that have the C++ tools, by major version."""
    programs = environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)")
    vswhere = Path(programs, "Microsoft Visual Studio/Installer/vswhere.exe")
    query = "-products * -requires Microsoft.VisualStudio.Component.VC.Tools.x86.x64"
    listing = output_of(str(vswhere), *query.split(), "-format", "json", "-utf8")
    return {
        int(studio["installationVersion"].split(".")[0]): Path(studio["installationPath"])
        for studio in (json.loads(listing) if listing.startswith("[") else [])
    }


def choose_studio(studios: Mapping[int, Path], accepted: range | None) -> Path | None:
    """The newest that nvcc accepts. Failing that the newest, which the checks then explain."""
    fit = {release.major for release in RELEASES if accepted and release.first_msvc in accepted}
    return studios[max(fit & studios.keys() or studios)] if studios else None


def x64_prompt_variables(studio: Path) -> dict[str, str]:
    script = studio / "VC/Auxiliary/Build/vcvars64.bat"
    # A string, because cmd.exe has its own rules for quotes. /u makes `set` print UTF-16.
    command = f'cmd /u /s /c ""{script}" >nul && set"'
    listing = subprocess.run(command, capture_output=True, check=False).stdout
    pairs = (line.partition("=") for line in listing.decode("utf-16-le", "replace").splitlines())
    return {name.upper(): value for name, _, value in pairs if name and value}
