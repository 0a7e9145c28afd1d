#!/bin/sh
# Moves the bundle, and checks that it is small, runs, and takes only glibc from the machine.
set -eu
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cp -R build-bundle/espalier-bundle "$place/moved"
cd "$place"
test "$(du -sm moved | cut -f1)" -lt 50
outside=$(ldd moved/bin/* | grep '=>' | grep -v "=> $place/" | grep -Ev 'lib(c|m|resolv)\.so' || true)
test -z "$outside" || { echo "The bundle needs more than it holds: $outside" >&2; exit 1; }
moved/bin/espalier bench --shape tiny --work grpo --memory 200M
moved/bin/espalier eval --expert --env python:moved/examples/lift.py:Lift
printf '<meta charset="windows-1252"><p>The caf\351 sells tea.' >page.html
moved/bin/espalier research --corpus page.html --index index --embedder none --cache none \
    --query tea | grep 'café sells tea'
moved/bin/test_cuda
