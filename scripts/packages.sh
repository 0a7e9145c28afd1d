#!/bin/sh
# Usage: packages.sh GROUP...   (build, test, python, java, servers, lint, neon, fuzz, bench, cuda, deb, git, make, root)
# Installs the system packages that these groups lack. Without apt, lists them and fails.
set -eu

# Group, Debian package, and a command that succeeds if it is there, however it was installed.
NEEDS='
build gcc command -v cc
build libc6-dev has_header stdio.h
build cmake command -v cmake
build ninja-build command -v ninja
build pkg-config command -v pkg-config
build libjson-c-dev pkg-config --exists json-c
build libyaml-dev pkg-config --exists yaml-0.1
build libpcre2-dev pkg-config --exists libpcre2-8
build libutf8proc-dev pkg-config --exists libutf8proc
build libcurl4-openssl-dev pkg-config --exists libcurl
build libssl-dev pkg-config --exists libcrypto
build liblzma-dev pkg-config --exists liblzma
build zlib1g-dev pkg-config --exists zlib
build libzstd-dev pkg-config --exists libzstd
build libsnappy-dev pkg-config --exists snappy
build libsqlite3-dev pkg-config --exists sqlite3
build libxml2-dev pkg-config --exists libxml-2.0
build libmicrohttpd-dev pkg-config --exists libmicrohttpd
build libstemmer-dev has_header libstemmer.h
build ca-certificates has_certificates
test libcmocka-dev pkg-config --exists cmocka
test libopenmpi-dev command -v mpicc
test openmpi-bin command -v mpirun
test iproute2 command -v ip
test bubblewrap command -v bwrap
test locales test -e /usr/share/i18n/locales/tr_TR
python python3-venv python3 -c import\ ensurepip
java default-jre-headless command -v java
servers php-cli command -v php
servers php-sqlite3 has_php pdo_sqlite
servers php-intl has_php intl
servers php-mbstring has_php mbstring
servers php-xml has_php dom
servers searx command -v searx-run
servers chromium command -v chromium
servers mediawiki has_mediawiki
lint clang-format command -v clang-format
lint clang-tidy command -v clang-tidy
neon gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
neon libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
neon qemu-user command -v qemu-aarch64
fuzz clang command -v clang
fuzz libclang-rt-dev has_libfuzzer
bench g++ command -v c++
cuda g++ command -v c++
cuda nvidia-cuda-toolkit command -v nvcc
deb dpkg-dev command -v dpkg-shlibdeps
deb file command -v file
git git command -v git
make make command -v make
root debootstrap command -v debootstrap
'

has_apt() { command -v apt-get >/dev/null; }
has_header() { echo "#include <$1>" | cc -E -; }
has_certificates() { ! has_apt || [ -e /etc/ssl/certs/ca-certificates.crt ]; }
has_libfuzzer() { ls "$(clang -print-runtime-dir)"/libclang_rt.fuzzer*; }
has_php() { php -r "exit(extension_loaded('$1') ? 0 : 1);"; }

# MediaWiki's package depends on a web server, and each of those starts a service. So it is only
# unpacked, where tests/support/servers.py looks for it.
wiki=${XDG_CACHE_HOME:-${HOME:-}/.cache}/espalier/mediawiki
has_mediawiki() { [ -e /usr/share/mediawiki/api.php ] || [ -d "$wiki" ]; }
unpack_mediawiki() {
    echo "Unpacking the package mediawiki into $wiki" >&2
    rm -rf "$wiki.partial"
    mkdir -p "$wiki.partial"
    (cd "$wiki.partial" && apt-get download -qq mediawiki mediawiki-classes)
    for deb in "$wiki.partial"/*.deb; do
        dpkg-deb -x "$deb" "$wiki.partial"
        rm "$deb"
    done
    mv "$wiki.partial" "$wiki"
}

missing=
while read -r group package probe; do
    case " $* " in
    *" $group "*) eval "$probe" </dev/null >/dev/null 2>&1 || missing="$missing $package" ;;
    esac
done <<END
$NEEDS
END
[ -n "$missing" ] || exit 0

if ! has_apt; then
    echo "Install your system's versions of these Debian packages, then try again:$missing" >&2
    exit 1
fi
case "$missing " in
*" mediawiki "*)
    unpack=unpack_mediawiki
    missing=${missing%% mediawiki*}${missing#* mediawiki}
    [ -n "$missing" ] || { $unpack; exit; }
    ;;
*) unpack=: ;;
esac
sudo=
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "Run this as root, then try again: apt-get update && apt-get install$missing" >&2
        exit 1
    fi
    sudo=sudo
fi
echo "Installing missing system packages with ${sudo:+sudo }apt-get:$missing" >&2
# One unreachable source fails the update, though the others may have all that is needed.
$sudo apt-get update -qq || true
case $missing in
*nvidia-cuda-toolkit*)
    if [ -z "$(apt-cache show nvidia-cuda-toolkit 2>/dev/null)" ]; then
        echo "apt has no nvidia-cuda-toolkit. Add Debian's non-free or Ubuntu's multiverse to its" \
            "sources, or put nvcc on the PATH, then try again." >&2
        exit 1
    fi
    ;;
esac
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=120 $missing
$unpack
