# The linters, pinned so that every machine agrees on the format.
name: kiln-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang=22.1.0
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=2.3
  - ruff=0.16
