#!/bin/sh
# Usage: test_install.sh [deb] [wheel] [git]   (all three by default)
# Installs Espalier in those ways, and runs the demo outside the checkout: a short one, or with
# WHOLE=1 all of it. The .deb is really installed, and removed again. Run from the project's root.
set -eu
place=$(mktemp -d)
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
undo=:
trap '$undo; rm -rf "$place"' EXIT
trap 'exit 130' INT TERM

fail() { echo "$*" >&2; exit 1; }

run_demo() (
    cd "$(mktemp -d "$place/work.XXXXXX")"
    [ -n "${WHOLE:-}" ] || set -- "$1" --set weak_play.episodes=64 --set grpo.steps=2 \
        --set grpo.eval_episodes=4 --set before.episodes=4 --set after.episodes=4
    program=$1
    shift
    "$program" run demo --threads 1 "$@"
    grep -q '"after"' runs/demo/summary.json
)

# Installs $2 in the new environment $1.
check_python() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "$2"
    outside=$(ldd "$1"/lib/*/site-packages/espalier/bundle/bin/espalier | grep '=>' |
        grep -v "=> $1/" | grep -Ev 'lib(c|m|resolv)\.so' || true)
    [ -z "$outside" ] || fail "The wheel needs more than it holds: $outside"
    test -f "$1"/lib/*/site-packages/espalier/py.typed
    run_demo "$1/bin/espalier"
    cp examples/lift.py examples/train_lift.py "$1"
    (cd "$1" && env -u ESPALIER PATH=/nonexistent bin/python train_lift.py 2>log) ||
        fail "$(cat "$1/log")"
}

check_deb() {
    ! dpkg -s espalier >/dev/null 2>&1 || fail "Remove the package espalier first; this would."
    make deb DIST="$place"
    undo="$sudo dpkg --purge espalier"
    $sudo dpkg --install "$place"/espalier_*.deb
    run_demo /usr/bin/espalier
    # shellcheck disable=SC2046 # one word for each flag
    cc examples/library/*.c $(pkg-config --cflags --libs espalier) -lm -o "$place/lift"
    (cd "$(mktemp -d "$place/work.XXXXXX")" && "$place/lift" 2>/dev/null)
    # This machine has more than the package asks for, so running it proves too little.
    depends=", $(dpkg-query --show --showformat '${Depends}' espalier),"
    for library in $(objdump -p /usr/bin/espalier /usr/lib/libespalier.so |
        awk '$1 == "NEEDED" { print $2 }' | sort -u); do
        dpkg -S "*/$library" | cut -d: -f1 | while read -r owner; do
            case $depends in *", $owner "* | *", $owner,"*) echo found ;; esac
        done | grep -q found || fail "The .deb lacks a dependency for $library: $depends"
    done
}

check_wheel() {
    make wheel DIST="$place"
    check_python "$place/from-wheel" "$place"/espalier_rl-*.whl
}

# The only one that compiles. The repository has the tracked files as they are now.
check_git() {
    git init --quiet "$place/repository"
    git ls-files -z | xargs -0 cp --parents -t "$place/repository"
    git -C "$place/repository" add --all
    git -C "$place/repository" -c user.name=test -c user.email=test@example.invalid \
        commit --quiet --message "Take a snapshot"
    CMAKE_ARGS=-DESP_CUDA=OFF ESPALIER_BUILD='' \
        check_python "$place/from-git" "git+file://$place/repository"
}

[ $# -gt 0 ] || set -- deb wheel git
for way in "$@"; do
    echo "Checking: $way"
    "check_$way"
done
