"""Set the environment variables that users would otherwise have to set by hand."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import MutableMapping
from pathlib import Path
from shutil import which

from .machine import output_of


def prepare_environment() -> None:
    # Finds the ninja of a virtual environment that has not been activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if sys.platform == "win32":
        enter_developer_prompt(os.environ)


def enter_developer_prompt(environ: MutableMapping[str, str]) -> None:
    """Keep the developer prompt that the user chose, or else enter the newest x64 one."""
    if which("cl", path=environ["PATH"]) is None:
        environ.update(x64_prompt_variables(environ))
    if "VSCMD_ARG_TGT_ARCH" in environ:
        # Stops setuptools from activating a second, possibly different, Visual Studio.
        environ.setdefault("DISTUTILS_USE_SDK", "1")


def x64_prompt_variables(environ: MutableMapping[str, str]) -> dict[str, str]:
    programs = environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)")
    vswhere = Path(programs, "Microsoft Visual Studio/Installer/vswhere.exe")
    query = "-latest -products * -requires Microsoft.VisualStudio.Component.VC.Tools.x86.x64"
    studio = output_of(str(vswhere), *query.split(), "-property", "installationPath", "-utf8")
    script = Path(studio.strip(), "VC/Auxiliary/Build/vcvars64.bat")
    if not script.is_file():
        return {}
    # A string, because cmd.exe has its own rules for quotes. /u makes `set` print UTF-16.
    command = f'cmd /u /s /c ""{script}" >nul && set"'
    listing = subprocess.run(command, capture_output=True, check=False).stdout
    pairs = (line.partition("=") for line in listing.decode("utf-16-le", "replace").splitlines())
    return {name.upper(): value for name, _, value in pairs if name and value}
