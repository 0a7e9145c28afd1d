#!/bin/sh
# Usage: carry.sh BUILD FOLDER PROGRAM...
# Makes FOLDER anew, with those programs, their libraries and the recipes. It runs from anywhere, on
# a machine with nothing but a C library as new as this one's. Run from the project's root.
set -eu
build=$1 out=$2
shift 2

# shellcheck disable=SC2046 # one word for each target
cmake --build "$build" --target $(printf '%s_portable ' "$@")
rm -rf "$out"
mkdir -p "$out/bin" "$out/lib" "$out/licences"
for program in "$@"; do strip -o "$out/bin/$program" "$build/${program}_portable"; done
cp -R recipes "$out"

glibc='^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so'
ldd "$out"/bin/* | awk '$2 == "=>" { print $1, $3 }' | sort -u | grep -Ev "$glibc" |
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
