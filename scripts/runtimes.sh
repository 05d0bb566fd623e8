#!/bin/sh
# Installs the other runtimes that the tests run results on, each in a folder of its own.
# usage: runtimes.sh PYTHON FOLDER
set -eu

python=$1
folder=$2

install() {
    name=$1
    shift
    if [ "$(cat "$folder/$name/.packages" 2>/dev/null)" != "$*" ]; then
        echo "setup: installing $* into $folder/$name"
        rm -rf "${folder:?}/$name"
        "$python" -m pip install --quiet --no-deps --no-compile --only-binary :all: \
            --root-user-action ignore --target "$folder/$name" "$@"
        echo "$*" >"$folder/$name/.packages"
    fi
}

install onnxruntime-oldest onnxruntime==1.18.1 numpy==1.26.4
install onnxruntime-newest onnxruntime==1.32.0
install openvino openvino==2026.5.1
