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
          - check-tidy lint check-api
          - test demo demo-cluster
          - test-newest
          - test-peers
          - check-install check-cross
    steps:
      - uses: actions/checkout@v4
        with:
          # check-install fetches the module from this clone, so it must be whole.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
      - run: make ${{ matrix.targets }}
