name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check-and-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # The sandbox cluster needs root.
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
      - if: failure()
        run: sudo chown -R "$USER" target
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: sandbox-logs
          path: target/sandbox-logs
          if-no-files-found: ignore

  # Apart from `make check`, since it needs the advisory database and can fail with no change here.
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: |
          scripts/tools cargo-deny
          . scripts/tools
          cargo deny --locked check advisories
