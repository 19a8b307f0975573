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
