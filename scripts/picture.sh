#!/bin/sh
# Takes a picture of the top of a report's page, with Chromium.
# usage: picture.sh REPORT.json OUT.png
set -eu

browser=$(command -v chromium || command -v chromium-browser || command -v google-chrome) || {
    echo "picture: install Chromium or Chrome" >&2
    exit 1
}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

"$(dirname "$0")/../build/bin/kiln" report "$1" --html "$folder/report.html" >/dev/null
"$browser" --headless --no-sandbox --disable-gpu --disable-lcd-text --hide-scrollbars \
    --disable-background-networking '--host-resolver-rules=MAP * ~NOTFOUND' \
    --user-data-dir="$folder" --window-size=1020,"${HEIGHT:-870}" --screenshot="$folder/report.png" \
    "file://$folder/report.html" >/dev/null 2>&1
cp "$folder/report.png" "$2"
