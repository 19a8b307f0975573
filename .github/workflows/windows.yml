name: Windows

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  build:
    name: MSVC 2022, CUDA 13.0, ${{ matrix.tool }}
    runs-on: windows-2022
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        tool: [wheel, cmake]
    env:
      TORCH_CUDA_ARCH_LIST: ${{ matrix.tool == 'wheel' && '7.5;8.0+PTX;9.0' || '8.6' }}
    defaults:
      run:
        shell: bash # not a developer prompt: the build has to find Visual Studio itself
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: Jimver/cuda-toolkit@v0.2.36
        with:
          cuda: "13.0.2"
          method: network
          sub-packages: >-
            ["nvcc", "crt", "nvvm", "cudart", "thrust", "cublas", "cublas_dev",
            "visual_studio_integration"]
      - name: Install torch for CUDA
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cu130
          pip install setuptools ninja numpy "cmake>=4.4"

      - name: Build the wheel
        if: matrix.tool == 'wheel'
        run: pip wheel --verbose --no-build-isolation --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v7
        if: matrix.tool == 'wheel'
        with:
          name: windows-cuda13
          path: dist/*.whl
      - name: Install the wheel
        if: matrix.tool == 'wheel'
        run: |
          pip install "$(echo dist/*.whl)[test]"
          rm -r daconv  # it would hide the installed copy

      - name: Build the Visual Studio preset for debugging
        if: matrix.tool == 'cmake'
        run: |
          cmake --preset vs2022
          cmake --build --preset vs2022-debug --parallel

      - name: Import
        run: |
          python -c "from daconv import _C; assert _C.with_cuda"
          python -m daconv doctor
      - name: Test
        if: matrix.tool == 'wheel'
        run: python -m pytest
