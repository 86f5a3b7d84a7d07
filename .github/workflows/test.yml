name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
        target: [test]
        include:
          - python: "3.10"
            target: test-lowest
          - python: "3.11"
            target: test-thorough
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make ${{ matrix.target }}
        env:
          PIP_NO_CACHE_DIR: "1" # torch's CUDA libraries would otherwise be on the disk twice
