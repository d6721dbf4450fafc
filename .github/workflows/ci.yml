name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container: nvidia/cuda:13.0.1-devel-ubuntu22.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: checks
            command: .ci/run
          - name: wheels
            command: make wheels && scripts/check-wheel 3.10 lowest && scripts/check-wheel 3.14
    name: ${{ matrix.name }}
    env:
      DEBIAN_FRONTEND: noninteractive
    steps:
      - run: apt-get update && apt-get install -y git python3-venv python3-dev
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # for actionlint and patchelf
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD" && .ci/install
      - run: ${{ matrix.command }}
      - if: matrix.name == 'wheels'
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
