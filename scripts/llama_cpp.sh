#!/bin/sh
# Installs conda-forge's llama.cpp in the user's cache, where the tests of `export` look for it.
# tests/support/llama_peer.py names the same build, and follows its llama.h.
set -eu
build=9222
home=${XDG_CACHE_HOME:-$HOME/.cache}/espalier/llama.cpp-$build

[ ! -e "$home/installed" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "llama.cpp comes from conda-forge; install micromamba, then try again" >&2
    exit 1
fi
echo "Installing llama.cpp in $home" >&2
rm -rf "$home"
micromamba create --yes --quiet --prefix "$home" --override-channels --channel conda-forge \
    "llama.cpp=$build=cpu*"
touch "$home/installed"
