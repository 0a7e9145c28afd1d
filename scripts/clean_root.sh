#!/bin/bash
# Usage: clean_root.sh FOLDER [COMMAND]
# Tries HEAD as a new user would, in a Debian 12 that debootstrap puts in FOLDER. Without COMMAND it
# runs the README's first commands. FOLDER is kept, so later calls go on where this one ended. As root.
set -euo pipefail
[ $# -ge 1 ] || { sed -n '2,4s/^# //p' "$0" >&2; exit 2; }
root=$(realpath -m "$1")
cd "$(dirname "$0")/.."
command=${2:-$(awk '/^```/ { if (inside) exit; inside = 1; next } inside' README.md)}

if [ ! -e "$root/etc/debian_version" ]; then
    scripts/packages.sh root
    debootstrap bookworm "$root"
fi
# It gets this machine's way to the network, and nothing else.
cp -L /etc/resolv.conf /etc/hosts "$root/etc"
mkdir -p "$root/usr/local/share" "$root/home/espalier" "$root/home/shared"
[ ! -d /usr/local/share/ca-certificates ] || cp -r /usr/local/share/ca-certificates "$root/usr/local/share"
# Files that did not change keep their times, so a second call builds only what did.
fresh=$(mktemp -d)
git archive HEAD | tar -x -m -C "$fresh"
(cd "$fresh" && find . -type f | while read -r file; do
    cmp -s "$file" "$root/home/espalier/$file" || cp --parents "$file" "$root/home/espalier"
done)
for top in "$fresh"/*/; do
    (cd "$root/home/espalier" && find "$(basename "$top")" -type f | while read -r file; do
        [ -e "$fresh/$file" ] || rm "$file"
    done)
done
rm -r "$fresh"
# As in a clone, git lists the files.
git -C "$root/home/espalier" init --quiet
git -C "$root/home/espalier" add --all

# The mounts end with the namespace. A root that is pivoted to, unlike a chroot, can hold sandboxes.
exec unshare --mount bash -euc '
    root=$1
    mount --bind "$root" "$root"
    mount -t proc proc "$root/proc"
    mount --rbind /sys "$root/sys"
    mount --rbind /dev "$root/dev"
    [ ! -d ../shared ] || mount --bind -o ro ../shared "$root/home/shared"
    cd "$root"
    pivot_root . mnt
    umount --lazy /mnt
    cd /home/espalier
    exec env -i HOME=/root TERM=dumb PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin \
        bash -exc "$2"' - "$root" "$command"
