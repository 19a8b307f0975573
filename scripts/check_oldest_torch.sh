#!/usr/bin/env bash
# Runs the quick tests on the oldest torch that daconv allows, with the module that is in daconv/.
# Arguments go to pytest; --prepare only downloads. Needs micromamba.
source "$(dirname "$0")/common.sh"

oldest=$(sed -n 's/^dependencies = .*"torch>=\([0-9.]*\)".*/\1/p' pyproject.toml)
environment=$cache/torch-$oldest
use_tools
uv venv --quiet --allow-existing --python "$(command -v python3)" "$environment"
uv pip install --quiet --python "$environment" -r pyproject.toml --extra demo --extra examples \
  "torch==$oldest.*" torchvision setuptools pytest pytest-xdist
[[ ${1:-} != --prepare ]] || exit 0

"$environment/bin/python" -m daconv doctor
"$environment/bin/python" -m pytest --quiet --numprocesses "$MAX_JOBS" -m "not slow" "$@"
