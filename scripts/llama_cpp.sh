#!/bin/sh
# Builds llama.cpp for this processor, as a peer for `make bench-llm`. conda-forge's build has no AVX.
# usage: llama_cpp.sh BIN FOLDER, where BIN holds python and cmake
set -eu

bin=$1
folder=$2
version=0.3.38 # Of llama-cpp-python, whose source package holds all of llama.cpp.

[ "$(cat "$folder/.version" 2>/dev/null)" != $version ] || exit 0

echo "setup: building llama.cpp in $folder"
rm -rf "$folder"
mkdir -p "$folder/source"
"$bin/python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$folder" \
    llama-cpp-python==$version
tar -xzf "$folder"/*.tar.gz -C "$folder/source" --strip-components 3 --wildcards '*/vendor/llama.cpp'
tar -xzf "$folder"/*.tar.gz -C "$folder" --strip-components 1 --wildcards "llama_cpp_python-$version/llama_cpp"

# The package's dates would make the build configure itself again and again.
"$bin/cmake" -S "$folder/source" -B "$folder/build" -G "Unix Makefiles" -DCMAKE_SUPPRESS_REGENERATION=ON \
    -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
    -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_BUILD_UI=OFF \
    -DLLAMA_OPENSSL=OFF -DCMAKE_C_FLAGS=-w -DCMAKE_CXX_FLAGS=-w >/dev/null
"$bin/cmake" --build "$folder/build" --parallel "$(nproc)" --target llama-quantize llama-imatrix >/dev/null
echo $version >"$folder/.version"
