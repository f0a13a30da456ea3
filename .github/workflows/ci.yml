# Not yet run on GitHub.
name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm
      options: --privileged # The tests make mounts and namespaces, and act as other accounts.
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One test installs the first release from the history.
      - run: git config --global --add safe.directory "$PWD" && .ci/run

  # All but the tests that download CUDA, need a 32-bit compiler, or use Wine's own settings.
  windows:
    runs-on: windows-latest
    timeout-minutes: 60
    env:
      LIBSHIM_TEST_CACHE: C:\libshim-tests
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: python -m pip install --upgrade pip && python -m pip install . --group dev
      - name: Install the stand-in driver
        run: gcc -shared tests/fixtures/driver/cuda.c -o C:\Windows\System32\nvcuda.dll
      - run: >-
          python -m pytest tests/windows -m "not wine"
          --ignore tests/windows/test_tensorflow.py --ignore tests/windows/test_frameworks.py
          --ignore tests/windows/test_real_dlls.py --ignore tests/windows/test_loader.py
