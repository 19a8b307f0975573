#!/usr/bin/env bash
# Formatters, linters and the type checker. Needs the `lint` and `test` extras.
source "$(dirname "$0")/common.sh"

step ruff
ruff check .
ruff format --check .

step mypy
mypy

step clang-format
project_files '*.cpp' '*.h' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror

step clang-tidy
cmake --preset ninja-release --log-level WARNING
# The C++ library of the compiler that builds: clang would take Debian's, which may lack C++23.
mapfile -t library < <(${CXX:-c++} -E -v -x c++ /dev/null 2>&1 |
  sed -n 's|^ \(/[^ ]*/c++\(/[^ ]*\)\?\)$|--extra-arg=-stdlib++-isystem\1|p')
# By the compilation database, which has the CUDA host files only where there is a toolkit.
project_files 'csrc/*.cpp' | grep -Ff <(grep -o 'csrc/[^ "]*\.cpp' build/ninja-release/compile_commands.json) |
  xargs -n 1 -P "$MAX_JOBS" clang-tidy --quiet "${library[@]}" -p build/ninja-release
