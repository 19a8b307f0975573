#!/usr/bin/env bash
# Compiles the host code for Windows with mingw-w64. That shows a 32-bit `long`, clashes with
# windows.h and missing POSIX types. C++17, because torch 2.10 builds with it.
source "$(dirname "$0")/common.sh"

read -ra macros < <(python -c "
from daconv_build.recipe import TARGET_MACRO, WINDOWS_MACROS
print(TARGET_MACRO, *WINDOWS_MACROS)")
torch=$(python -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
flags=(
  -std=c++17 -fsyntax-only -Wall -Wextra -Wvla -Werror -fno-operator-names -include windows.h
  "${macros[@]/#/-D}" -DDACONV_WITH_CUDA -DUSE_CUDA
  -Icsrc -isystem "$torch/include" -isystem "${CUDA_HOME:-/usr/local/cuda}/include"
)

# bindings.cpp needs the headers of a Windows Python.
project_files 'csrc/*.cpp' | grep -v bindings.cpp |
  xargs -n 1 -P "${MAX_JOBS:-$(nproc)}" x86_64-w64-mingw32-g++-posix "${flags[@]}"
