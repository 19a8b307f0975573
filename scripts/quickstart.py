"""Builds daconv into the virtual environment .venv, and runs the demo or the tests there."""

import argparse
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
MODULES = {"demo": ["daconv", "demo"], "test": ["pytest"]}  # by the extra that they need


def run_module(*arguments: str, folder: Path = ROOT) -> None:
    print(f"\n> python -m {shlex.join(arguments)}", flush=True)
    environ = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONUTF8": "1"}
    if status := subprocess.call([PYTHON, "-m", *arguments], cwd=folder, env=environ):
        sys.exit(status)


def build_requirements() -> list[str]:
    try:
        import tomllib
    except ModuleNotFoundError:
        sys.exit("daconv: Python 3.11 or later is needed.")
    with (ROOT / "pyproject.toml").open("rb") as file:
        return list(tomllib.load(file)["build-system"]["requires"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extra", choices=MODULES)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the demo, or for pytest")
    options = parser.parse_args()

    requirements = build_requirements()
    if not PYTHON.with_stem("pip").exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=sys.platform != "win32")
    run_module("pip", "install", "--quiet", *requirements)
    run_module("daconv_build")
    # Against the torch just installed: pip would otherwise fetch a second one for the build.
    run_module("pip", "install", "--quiet", "--no-build-isolation", f".[{options.extra}]")
    folder = Path.cwd() if options.extra == "demo" else ROOT
    run_module(*MODULES[options.extra], *options.arguments, folder=folder)


if __name__ == "__main__":
    main()
