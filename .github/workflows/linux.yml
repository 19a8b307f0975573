name: Linux

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  build:
    name: torch ${{ matrix.torch }}, CUDA ${{ matrix.cuda }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { torch: "2.10", cuda: "12-8" }
          - { torch: "2.16", cuda: "13-2" }
    env:
      # With a list, a toolkit that does not fit stops the build rather than making it CPU-only.
      TORCH_CUDA_ARCH_LIST: "7.5;8.0+PTX;9.0"
      CUDA_HOME: /usr/local/cuda
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install the CUDA toolkit
        env:
          CUDA: ${{ matrix.cuda }}
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet  # room for torch and the toolkit
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/cuda-keyring_1.1-1_all.deb
          sudo dpkg -i cuda-keyring_1.1-1_all.deb
          sudo apt-get update
          sudo apt-get install -y "cuda-nvcc-$CUDA" "cuda-cudart-dev-$CUDA" "libcublas-dev-$CUDA"
      - name: Build the wheel
        run: |
          pip install "torch==${{ matrix.torch }}.*" setuptools ninja numpy
          pip wheel --verbose --no-build-isolation --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v7
        with:
          name: linux-torch${{ matrix.torch }}-cuda${{ matrix.cuda }}
          path: dist/*.whl
      - name: Import and test the wheel
        run: |
          pip install "$(echo dist/*.whl)[test]" "torch==${{ matrix.torch }}.*"
          rm -r daconv  # it would hide the installed copy
          python -c "from daconv import _C; assert _C.with_cuda"
          python -m daconv doctor
          python -m pytest
