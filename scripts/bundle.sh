#!/bin/sh
# Makes build-bundle/espalier-bundle: the program, the GPU tests and the manual, for a machine
# without packages. Run from the project's root, with build/ configured for the tests.
set -eu
out=build-bundle/espalier-bundle

scripts/carry.sh build $out espalier test_cuda
mkdir $out/bench
cp -R LICENSE README.md docs examples python $out
cp bench/*.py $out/bench
cp scripts/gpu_check.sh $out/gpu-check

echo "$out: $(du -sm $out | cut -f1) MiB"
grep -q '^CMAKE_CUDA_COMPILER:.*nvcc' build/CMakeCache.txt ||
    echo "nvcc was not found, so this bundle runs only on the CPU." >&2
