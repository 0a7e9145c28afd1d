#!/bin/sh
# Usage: venv.sh FOLDER SET...
# Makes a Python environment if need be, and installs requirements/SET.txt for each set, unless
# those same versions are already there.
set -eu
venv=$1
shift
lists=$(dirname "$0")/../requirements

if [ ! -x "$venv/bin/python" ] || [ ! -x "$venv/bin/pip" ]; then
    echo "Making a Python environment in $venv" >&2
    python3 -m venv "$venv"
    rm -f "$venv"/installed-*
fi
for set in "$@"; do
    wanted=$(cat "$lists/$set.txt" "$lists/constraints.txt" | cksum)
    [ "$wanted" != "$(cat "$venv/installed-$set" 2>/dev/null)" ] || continue
    echo "Installing requirements/$set.txt in $venv" >&2
    # Some packages' builds call `python`, which Debian does not have.
    PATH=$(cd "$venv/bin" && pwd):$PATH \
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        -r "$lists/$set.txt" -c "$lists/constraints.txt"
    echo "$wanted" >"$venv/installed-$set"
done
