#!/bin/sh
# Usage: environment.sh FILE.yml PREFIX. Installs a conda-forge environment with whichever tool is at hand.
set -eu
rm -rf "$2"
for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
        exec "$tool" env create --quiet --yes --prefix "$2" --file "$1"
    fi
done
echo "install micromamba, mamba or conda" >&2
exit 1
