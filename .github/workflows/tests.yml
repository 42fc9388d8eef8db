# Checked with actionlint, but not yet run on GitHub. CONTRIBUTING.md says what each job covers.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  lint:
    name: Style, types and layers
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --editable '.[dev]'
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: lint-imports

  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.dependencies }} dependencies
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.10", "3.15"]
        dependencies: [newest]
        include:
          - { os: ubuntu-latest, python: "3.10", dependencies: lowest }
          - { os: ubuntu-latest, python: "3.11", dependencies: newest, real_torch: true }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - name: Make an environment
        run: |
          python -m venv .testenv
          scripts=bin
          if [ "$RUNNER_OS" = Windows ]; then scripts=Scripts; fi
          echo "$GITHUB_WORKSPACE/.testenv/$scripts" >> "$GITHUB_PATH"
      - name: Install gpudoctor and the test tools
        run: python -m pip install --editable '.[test]'
      - name: Go back to the lowest versions that pyproject.toml allows
        if: matrix.dependencies == 'lowest'
        run: |
          uv pip compile pyproject.toml --python .testenv --resolution lowest-direct -o "$RUNNER_TEMP/lowest.txt"
          python -m pip install -r "$RUNNER_TEMP/lowest.txt"

      - name: Install lavapipe, the software Vulkan driver
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y mesa-vulkan-drivers libvulkan1
      - name: Download torch's CPU build
        if: matrix.real_torch
        run: |
          python -m pip download --no-deps --dest "$RUNNER_TEMP/wheels" \
            --index-url https://download.pytorch.org/whl/cpu \
            "$(python -c 'from tests.support.real_torch import TORCH; print(TORCH)')+cpu"
          echo "PIP_FIND_LINKS=$RUNNER_TEMP/wheels" >> "$GITHUB_ENV"

      # On Windows and macOS, pytest collects only the files in tests/support/portable.py.
      - name: Run the tests without real torch
        if: ${{ !matrix.real_torch }}
        run: python -m pytest -q -n auto --dist worksteal --without-real-torch
      - name: Run the whole suite
        if: matrix.real_torch
        run: python -m pytest -q -n auto --dist worksteal

      - name: Run the real probes on this runner
        # Status 1 means an error finding, such as "no GPU". If `check` itself fails, there are no probes.
        run: |
          gpudoctor check --json > check.json || [ $? = 1 ]
          python -c "import json; print(json.load(open('check.json'))['probes'])"
          gpudoctor report
