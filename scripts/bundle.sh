#!/bin/sh
# Builds build-bundle/espalier-bundle: a folder that runs from anywhere, on a machine with nothing
# but a C library as new as this one's. Run from the project's root.
set -eu
build=build-bundle
out=$build/espalier-bundle

# MPI stays out, since it has to match the cluster's own.
# shellcheck disable=SC2016 # $ORIGIN is for the loader
cmake -S . -B $build -G Ninja --log-level=WARNING -DESP_MPI=OFF -DCMAKE_BUILD_RPATH='$ORIGIN/../lib' \
    -DCMAKE_EXE_LINKER_FLAGS='-Wl,--disable-new-dtags -static-libstdc++ -static-libgcc'
ninja -C $build espalier test_cuda

rm -rf $out
mkdir -p $out/bin $out/lib $out/bench $out/licences
strip -o $out/bin/espalier $build/espalier
strip -o $out/bin/test_cuda $build/tests/test_cuda
cp -R LICENSE README.md docs recipes examples python $out
cp bench/*.py $out/bench
cp scripts/gpu_check.sh $out/gpu-check

glibc='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so'
ldd $out/bin/* | awk '$2 == "=>" { print $1, $3 }' | sort -u | grep -Ev "$glibc" |
    while read -r name path; do
        cp -L "$path" "$out/lib/$name"
        package=$(dpkg -S "*/$name" 2>/dev/null | head -n 1 | cut -d: -f1)
        [ -z "$package" ] || cp "/usr/share/doc/$package/copyright" "$out/licences/$package" || true
    done

# libxml2 may link ICU, whose 30 MiB of tables it would only use for encodings that iconv lacks.
for tables in "$out"/lib/libicudata.so.*; do
    [ -e "$tables" ] || continue
    echo "_Alignas(16) const char icudt${tables##*.}_dat[256] = {0};" |
        cc -shared -x c - -Wl,-soname,"${tables##*/}" -o "$tables"
done

echo "$out: $(du -sm $out | cut -f1) MiB"
grep -q '^CMAKE_CUDA_COMPILER:.*nvcc' $build/CMakeCache.txt ||
    echo "nvcc was not found, so this bundle runs only on the CPU." >&2
