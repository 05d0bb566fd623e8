#!/bin/sh
# Creates a conda environment inside the checkout, without root.
# usage: setup.sh ENVIRONMENT_FILE PREFIX
set -eu

file=$1
prefix=$2
deps=$(dirname "$prefix")
stamp=$prefix/.environment.yml

if cmp -s "$file" "$stamp"; then
    exit 0
fi

install_micromamba() {
    case $(uname -m) in
    x86_64) platform=linux-64 ;;
    aarch64) platform=linux-aarch64 ;;
    *)
        echo "setup: micromamba has no release for $(uname -m); install conda and retry" >&2
        exit 1
        ;;
    esac
    url=https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-$platform
    echo "setup: found no micromamba, mamba or conda; installing micromamba into $deps/bin"
    mkdir -p "$deps/bin"
    if command -v curl >/dev/null; then
        curl -fsSL "$url" -o "$1.part"
    else
        wget -q "$url" -O "$1.part"
    fi || {
        echo "setup: cannot download $url; install micromamba, mamba or conda and retry" >&2
        exit 1
    }
    chmod +x "$1.part"
    mv "$1.part" "$1"
}

tool=$(command -v micromamba || command -v mamba || command -v conda || echo "$deps/bin/micromamba")
[ -x "$tool" ] || install_micromamba "$tool"

echo "setup: creating $prefix from $file"
rm -rf "$prefix"
mkdir -p "$deps"
export CONDA_PKGS_DIRS="${CONDA_PKGS_DIRS:-$deps/packages}"
case $tool in
*micromamba) "$tool" create --yes --quiet --root-prefix "$deps/mamba" --prefix "$prefix" --file "$file" ;;
*) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create --quiet --prefix "$prefix" --file "$file" ;;
esac
cp "$file" "$stamp"
