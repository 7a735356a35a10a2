name: Linux, macOS and Windows
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  first-sweep:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Windows'
        run: choco install make --no-progress
      - run: make sweep PYTHON=python
      - run: make test-fast PYTHON=python
