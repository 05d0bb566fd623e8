#!/bin/sh
# A worker's --runner that converts nothing: it runs the job's one file of samples in this shell.
folder=$1
results=$folder/results

progress() { echo "progress $1 $2" >&3; }
refuse() { echo "error $1 $2" >&3; exit 1; }
await() { while [ ! -e "$1" ]; do sleep 0.05; done; }

report() {
    printf '{"schema": 1, "verdict": "%s", "reason": "as scripted", "hashes": {"result": "%s"%s}%s}' \
        "$1" "$2" "$more_hashes" "$extra" >"$results/report.json"
}
reject() { report rejected ""; }

# The result is the argument, or else a copy of the model.
succeed() {
    if [ $# -gt 0 ]; then printf %s "$1"; else cat model/*.onnx; fi >"$results/model.onnx"
    echo '{"version": 1}' >"$results/recipe.json"
    hash=$(sha256sum <"$results/recipe.json")
    more_hashes=", \"recipe\": \"${hash%% *}\""
    hash=$(sha256sum <"$results/model.onnx")
    report verified "${hash%% *}"
}

. samples/*
