# The linters and type checkers of `make lint`, installed into build/lint.
name: snug-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang=22.1
  - ruff
  - mypy
