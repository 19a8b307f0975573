#!/usr/bin/env bash
# check_spills.sh [ARCHITECTURE [FILE]] fails if a kernel that was built for ARCHITECTURE spills
# registers. ptxas marks every spill and refill in the binary, so nothing is compiled again.
source "$(dirname "$0")/common.sh"

architecture=${1:-sm_86}
use_tools
cuobjdump --dump-elf --gpu-architecture "$architecture" "${2:-$(echo daconv/_C.*.so)}" |
  awk -v architecture="$architecture" '
    /^\.nv\.info\./ { kernel = substr($1, length(".nv.info.") + 1); ++kernels }
    /SpillRefill/ && !moves[kernel]++ { ++spilling }
    END {
      for (kernel in moves) printf "%4d spills and refills in %s\n", moves[kernel], kernel | "c++filt -p | sort -rn"
      close("c++filt -p | sort -rn")
      printf "%d of %d kernels for %s spill\n", spilling, kernels, architecture
      exit spilling || !kernels
    }'
