name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: .ci/run

  lowest:
    name: the lowest versions that pyproject.toml allows
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/install-lowest "$RUNNER_TEMP/lowest"
      - run: '"$RUNNER_TEMP/lowest/bin/pytest" -n 2'

  systems:
    name: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    env:
      # Lightning would pick the runner's virtual GPU, and the tests expect the CPU's results.
      DISABLE_MPS: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install OpenMP, which LightGBM needs
        if: runner.os == 'macOS'
        run: brew install libomp
      - name: Train, resume and predict with the installed command
        run: |
          python scripts/dev.py zoo fit --model GAT --data KarateClub --trainer.max_epochs 3 --run_dir runs/one
          python scripts/dev.py zoo fit --ckpt_path runs/one --trainer.max_epochs 5
          python scripts/dev.py zoo predict --ckpt_path runs/one --output runs/predictions.csv
      - name: Train in two processes
        timeout-minutes: 5
        run: >-
          python scripts/dev.py zoo fit --model GCN --data KarateClub --trainer.max_epochs 3
          --trainer.accelerator cpu --trainer.devices 2 --run_dir runs/two
      - name: Test the models, kernels and device handling
        run: python scripts/dev.py pytest -n 2 tests/core tests/runs/test_accelerators.py
