name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        targets:
          - check-tidy lint check-api check-alerts
          - test test-helm demo demo-cluster check-install
          - test-newest test-nested
          - test-kubebuilder
          - check-cross
    steps:
      - uses: actions/checkout@v4
        with:
          # Tests and checks read the released commit from this clone.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
      # Without it, the linter and Helm are compiled from source.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - run: echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      # promtool is unpacked from a package.
      - if: contains(matrix.targets, 'check-alerts')
        run: sudo apt-get update
      - run: make ${{ matrix.targets }}

  e2e:
    name: make test-e2e
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
      - uses: helm/kind-action@v1
        with:
          cluster_name: kind
      - run: make test-e2e E2E_CONTEXT=kind-kind
      # The tests build their image without Docker, so only this tries the Dockerfile.
      - run: docker build -f examples/operator/Dockerfile -t example.invalid/operator:dev .
      - run: docker run --rm example.invalid/operator:dev --help
