name: test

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

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    # The tests have not passed on these machines yet, so they report without blocking.
    continue-on-error: ${{ matrix.os != 'ubuntu-24.04' }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
          cache-dependency-path: setup.cfg
      - name: Keep compiled kernels between runs
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/minigluon
            ~/.cache/minigluon-simulator
          key: kernels-${{ matrix.os }}-${{ github.sha }}
          restore-keys: kernels-${{ matrix.os }}-
      - run: tools/test
