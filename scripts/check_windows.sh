#!/usr/bin/env bash
# Builds the CPU extension for Windows with mingw-w64, and runs the doctor and the quick tests on
# Windows' own Python and torch under Wine. Arguments go to pytest; --prepare only downloads.
# Needs micromamba, Debian's wine and wine64, and CUDA's headers.
source "$(dirname "$0")/common.sh"

python_version=3.12
python_home=$cache/windows/python
packages=$python_home/Lib/site-packages
compiler=$cache/windows/mingw/bin/x86_64-w64-mingw32-g++

export WINEPREFIX=$cache/windows/prefix WINEDEBUG=-all
# The C and C++ runtimes are Python's own: Wine 8's crash on some of torch's exceptions. It also
# lacks parts of WMI and of the NUMA calls. A crash must not wait for a debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;vcruntime140,vcruntime140_1,msvcp140=n;wbemprox,winedbg.exe=d"
export KMP_AFFINITY=disabled

prepare() {
  use_tools
  conda_environment "$cache/windows/mingw" gxx_impl_win-64
  conda_environment "$python_home" --platform win-64 "python=$python_version"
  uv pip install --quiet --upgrade --target "$packages" --python-platform windows \
    --python-version $python_version -r pyproject.toml --extra demo \
    OpenImageIO torchvision setuptools pytest pytest-xdist
  [[ -d $WINEPREFIX ]] || wine winecfg -v win10 &>/dev/null
}

build() {
  local flags
  read -ra flags < <(python -c "
from daconv_build.recipe import GCC_FLAGS, TARGET_MACRO, WINDOWS_MACROS
print(*GCC_FLAGS, *(f'-D{macro}' for macro in (TARGET_MACRO, *WINDOWS_MACROS)))")
  flags+=(
    -std=c++23 -Wall -Wextra -Wvla -Werror -fno-operator-names -include windows.h
    -Icsrc -isystem "$packages/torch/include" -isystem "$python_home/include"
  )
  step "The GPU's host code, for its syntax"
  find csrc/cuda -name '*.cpp' | xargs -n 1 -P "$MAX_JOBS" "$compiler" "${flags[@]}" -fsyntax-only \
    -DDACONV_WITH_CUDA -DUSE_CUDA -isystem "${CUDA_HOME:-/usr/local/cuda}/include"

  step "The CPU extension"
  # On Windows GCC does not align the stack for AVX.
  find csrc scripts -name '*.cpp' -not -path 'csrc/cuda/*' |
    xargs -n 1 -P "$MAX_JOBS" "$compiler" "${flags[@]}" -O2 -Wa,-muse-unaligned-vector-move -c
  "$compiler" -shared -static ./*.o "$packages/torch/lib/torch_cpu.dll" \
    "$python_home/python${python_version/./}.dll" -o daconv/_C.pyd
}

# Through pipes, which Wine can hand to Python whatever this script's streams are.
windows_python() { : | env -u CUDA_HOME timeout 20m wine "$python_home/python.exe" "$@" 2>&1 | cat; }

prepare
[[ ${1:-} != --prepare ]] || exit 0
make_scratch
copy_project "$scratch"
cd "$scratch"
build
step "Under Wine"
windows_python -m daconv doctor
# The example needs timm, and Wine 8 cannot load the safetensors that it imports.
windows_python -m pytest --quiet --numprocesses "$MAX_JOBS" -m "not slow" \
  --ignore-glob "*test_segmentation*" "$@"
