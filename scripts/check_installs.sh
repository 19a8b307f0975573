#!/usr/bin/env bash
# Installs daconv in each supported way, into a new virtual environment outside the checkout, and
# runs the demo there. Name cases to run only those. Needs micromamba, for uv, whose cache makes
# torch cheap to install again. DACONV_CPU_ONLY=1 makes it much quicker.
source "$(dirname "$0")/common.sh"

cases=(isolated no_isolation setup_py sdist wheel git_url spaces no_nvcc across_torch)
checkout=$PWD
make_scratch
use_tools

# A copy of the project in $source_dir, and an active environment with torch and the demo's needs.
start() {
  rm -rf "$scratch/case"
  local folder=$scratch/case/${1:-plain}
  source_dir=$folder/source
  (cd "$checkout" && copy_project "$source_dir")
  uv venv --quiet --seed --python "${PYTHON:-python3}" "$folder/venv"
  # shellcheck source=/dev/null
  source "$folder/venv/bin/activate"
  uv pip install --quiet torch numpy setuptools ninja --extra demo -r "$source_dir/pyproject.toml"
  cd "$source_dir"
}

build_wheel() { pip wheel --quiet --no-build-isolation --no-deps --wheel-dir dist .; }

isolated() {
  start
  pip install --quiet .
}

no_isolation() {
  start
  pip install --quiet --no-build-isolation .
  python -m daconv doctor # from the source folder, which hides the installed copy
}

setup_py() {
  start
  python setup.py --quiet install >/dev/null
}

sdist() {
  start
  python -c "from setuptools import build_meta; build_meta.build_sdist('dist')" >/dev/null
  pip install --quiet --no-build-isolation --no-cache-dir dist/*.tar.gz
}

wheel() {
  start
  build_wheel
  pip install --quiet dist/*.whl
}

git_url() {
  start
  git init --quiet
  git add .
  git -c user.name=check -c user.email=check@example.com commit --quiet --message Copy
  pip install --quiet --no-build-isolation "git+file://$source_dir"
}

spaces() {
  start "a path with spaces"
  pip install --quiet --no-build-isolation .
}

# Hides the toolkits in a mount namespace of its own.
no_nvcc() {
  start
  unset DACONV_CPU_ONLY CUDA_HOME CUDA_PATH
  # shellcheck disable=SC2016
  unshare --map-root-user --mount bash -ec '
    for nvcc in $(type -aP nvcc) /usr/local/cuda*/bin/nvcc; do
      if [[ -f $nvcc ]]; then mount --bind /dev/null "$nvcc"; fi
    done
    pip install --verbose --no-build-isolation .' >build.log 2>&1 || cat build.log
  grep -m 1 "CPU only, because nvcc was not found" build.log
}

# PyPI's torch 2.10 is for CUDA 12, so with a GPU this case needs DACONV_CPU_ONLY=1.
across_torch() {
  start
  build_wheel
  mv daconv hidden
  for torch in torch 'torch==2.10.*'; do
    uv pip install --quiet "$torch" "$(echo dist/*.whl)[test]"
    python -c "import daconv, torch; print('torch', torch.__version__, daconv.__file__)"
    python -m pytest --quiet
  done
}

for name in "${@:-${cases[@]}}"; do
  step "$name"
  (
    "$name"
    mkdir "$scratch/case/elsewhere"
    cd "$scratch/case/elsewhere"
    python -m daconv demo
  )
done
step "Every install ran the demo"
