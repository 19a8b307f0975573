#!/usr/bin/env bash
# Runs the tests with the CPU code under ASan and UBSan. Arguments go to pytest. Needs GCC.
source "$(dirname "$0")/common.sh"

# In a copy, because the instrumented module cannot be imported without the preloads below.
make_scratch
copy_project "$scratch"
cd "$scratch"
DACONV_CPU_ONLY=1 DACONV_SANITIZE=1 python setup.py --quiet build_ext --inplace >/dev/null

# libstdc++ too, so that ASan can intercept exceptions. Python itself leaks at exit. A report goes
# straight to stderr and ends the process, so pytest must not capture that stream.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  UBSAN_OPTIONS=print_stacktrace=1 \
  python -m pytest --quiet --numprocesses "$MAX_JOBS" --capture=sys -m "not slow" "$@"
