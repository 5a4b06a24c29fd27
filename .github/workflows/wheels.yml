name: wheels

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  BRISKMEANS_TEST_SEEDS: 2

defaults:
  run:
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v3
      # A newer clippy may have new lints, which must not block a release.
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: .ci/run

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-15-intel, macos-latest, windows-latest]
        # The first gives the abi3 wheel, which a free-threaded Python cannot load.
        python: ["3.12", 3.14t, 3.15t]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          # On Linux the build is in a container, which has every Python under its own name.
          args: --release --locked --out dist --interpreter ${{ runner.os == 'Linux' && matrix.python || 'python' }}
          manylinux: "2014"
      - if: matrix.python == '3.12'
        run: |
          cargo test --locked --features serde
          python -m pip install "$(echo dist/*.whl)[test]"
          # The deadlines of the tests marked `alone` are too tight for shared runners. `checks` runs them.
          python -m pytest --quiet -m "not alone"
      - if: matrix.python != '3.12'
        run: |
          python -m pip install "$(echo dist/*.whl)[dask]" pytest
          python -m pytest --quiet tests/contract tests/bridge/test_concurrency.py
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.os }}-${{ matrix.python }}
          path: dist

  musl:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, target: x86_64-unknown-linux-musl }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          target: ${{ matrix.target }}
          manylinux: musllinux_1_2
      # scikit-learn has no wheel for musl, so pip compiles it.
      - run: |
          docker run --rm --volume "$PWD:/src" --workdir /src python:3.13-alpine sh -ec '
            apk add build-base linux-headers
            pip install "$(echo dist/*.whl)[dask]" pytest
            pytest --quiet tests/contract tests/bridge/test_concurrency.py'
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.target }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - run: tests/run-install dist/*.tar.gz "git+file://$PWD@$GITHUB_SHA"
      - uses: actions/upload-artifact@v7
        with:
          name: dist-source
          path: dist

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [checks, wheel, musl, sdist]
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - name: Attach to the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
      - name: Publish to PyPI
        uses: pypa/gh-action-pypi-publish@release/v1
