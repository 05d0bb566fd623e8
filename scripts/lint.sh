#!/bin/bash
# Runs the linters and mypy, or applies the formatters, on the given files or on all that git knows.
# usage: lint.sh lint|format DEPS [FILE...]
set -euo pipefail

mode=$1
deps=$2
shift 2
scope=("$@")
export PATH=$deps/lint/bin:$PATH

files() {
    git ls-files --cached --others --exclude-standard -- "${scope[@]}" | { grep -E "$1" || true; }
}
c_family='\.(c|h|cc|cu|cuh)$'

if [ "$mode" = format ]; then
    files "$c_family" | xargs -r clang-format -i
    files '\.py$' | xargs -r ruff check --quiet --fix-only
    files '\.py$' | xargs -r ruff format --quiet
    exit 0
fi

files "$c_family" | xargs -r clang-format --dry-run --Werror
files '\.py$' | xargs -r ruff check --quiet
files '\.py$' | xargs -r ruff format --quiet --check
files '^(clients|scripts)/.*\.py$' | xargs -r mypy --python-executable "$deps/env/bin/python"

# clang-tidy needs a file's compile command, so it takes those that this machine builds.
files '\.(c|cc)$' | while read -r file; do
    if grep -qF "/$file\"" build/compile_commands.json; then echo "$file"; fi
done | xargs -r -n 4 -P "$(nproc)" clang-tidy -p build --quiet \
    --extra-arg=-Wno-unknown-warning-option 2>&1 | { grep -v 'warnings\? generated' || true; }
echo "lint: clean"
