# shellcheck shell=bash
# Sourced by the other scripts, which then run in the checkout's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS"; }

# The project's files that match the patterns, whether committed or not.
project_files() {
  git ls-files --cached --others --exclude-standard "$@" | grep -vxFf <(git ls-files --deleted)
}

copy_project() {
  mkdir -p "$1"
  project_files . | tar -c -T - | tar -x -C "$1"
}

# Sets $scratch to a folder that goes when the script ends.
make_scratch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
}

export MAX_JOBS=${MAX_JOBS:-$(nproc)}
export OMP_WAIT_POLICY=PASSIVE # or pytest's workers spin against each other
unset PYTHONDONTWRITEBYTECODE   # or every process compiles the torch that uv installed

# Downloads that are kept between runs.
cache=${DACONV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/daconv}

# conda_environment FOLDER ARGUMENT...: programs from conda-forge, unless they are there already.
conda_environment() {
  [[ $(cat "$1/request" 2>/dev/null) != "${*:2}" ]] || return 0
  rm -rf "$1"
  micromamba create --quiet --yes --channel conda-forge --prefix "$@"
  echo "${*:2}" >"$1/request"
}

# Puts uv, actionlint and cuobjdump on PATH.
use_tools() {
  conda_environment "$cache/tools" uv actionlint cuda-cuobjdump
  PATH=$PATH:$cache/tools/bin
}
