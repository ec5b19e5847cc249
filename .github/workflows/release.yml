# A tag such as v0.2.0 builds and verifies every package, then publishes them. See docs/contributing/releasing.md.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
concurrency: release
jobs:
  test:
    uses: ./.github/workflows/test.yml

  platforms:
    uses: ./.github/workflows/platforms.yml

  crate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version of every package
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          test "$(jq -r .version package.json)" = "${GITHUB_REF_NAME#v}"
          grep -Fx "## ${GITHUB_REF_NAME#v}" CHANGELOG.md
      - run: cargo publish --dry-run --locked --package yanagi --all-features

  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Name the repository, which npm compares with the provenance statement
        run: npm pkg set repository.type=git "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
      - run: make dist verify-dist
      - run: npm publish --dry-run --ignore-scripts ./dist/*.tgz
      - uses: actions/upload-artifact@v4
        with: { name: dist-linux, path: dist/* }

  c-arm64:
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v4
      - run: make test-c-package
      - uses: actions/upload-artifact@v4
        with: { name: dist-c-arm64, path: dist/* }

  publish:
    needs: [test, platforms, crate, linux, c-arm64]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
      # Only the first release has these secrets: trusted publishing cannot create a crate or an npm package.
      FIRST_CRATE_TOKEN: ${{ secrets.FIRST_CRATE_TOKEN }}
      FIRST_NPM_TOKEN: ${{ secrets.FIRST_NPM_TOKEN }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { pattern: dist-*, path: dist, merge-multiple: true }
      # Trusted publishing needs npm 11.5.1, which Node 24 includes.
      - uses: actions/setup-node@v4
        with: { node-version: "24" }
      - uses: astral-sh/setup-uv@v6
      - uses: rust-lang/crates-io-auth-action@v1
        if: env.FIRST_CRATE_TOKEN == ''
        id: crates
      - run: scripts/publish "${GITHUB_REF_NAME#v}"
        env:
          CARGO_REGISTRY_TOKEN: ${{ env.FIRST_CRATE_TOKEN || steps.crates.outputs.token }}
