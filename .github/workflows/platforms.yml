# `make test` needs Linux. On other systems, this builds the wheel and the npm package and runs their call tests.
name: platforms
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  npm-package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: make js
      - uses: actions/upload-artifact@v4
        with: { name: wasm-lib, path: wasm/lib }

  test:
    needs: npm-package
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, target: universal2-apple-darwin }
          - { runner: windows-2025, target: x64 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run: { shell: bash }
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: cargo test --locked --package yanagi --package yanagi-conformance
      - uses: actions/setup-python@v5
        with: { python-version: "3.13" }
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          args: --release --locked --strip --out dist
      - run: |
          pip install dist/*.whl -r python/requirements/tools.txt
          yanagi check demo/policy.json
          pytest --noconftest python/tests/test_{asyncio,breaker,calls,deadline,decorator_protocol}.py
      - uses: actions/setup-node@v4
        with: { node-version: "24" }
      - uses: actions/download-artifact@v4
        with: { name: wasm-lib, path: wasm/lib }
      - run: node --expose-gc --test wasm/tests/{breaker,policy,run}.test.js
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.target }}
          path: dist/*.whl
