# shellcheck shell=bash
# overlay.sh FOLDER PACKAGE: runs try-deb.sh in a copy of this machine whose changes stay in memory,
# and which lacks the checkout. It must be the first process of new mount, network and PID namespaces.

source "$(dirname "$0")/common.sh"
(($$ == 1)) || die "run scripts/try-packages"

mount -t tmpfs tmpfs "$1"
mkdir "$1"/{upper,work,root}
root=$1/root
mount -t overlay overlay -o "lowerdir=/,upperdir=$1/upper,workdir=$1/work" "$root"
[[ ! -d $root$PWD ]] || mount -t tmpfs tmpfs "$root$PWD"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
# With an empty /run, the package's scripts find no systemd to talk to.
mount -t tmpfs -o mode=0755 tmpfs "$root/run"
ip link set lo up

mkdir "$root/run/trial"
cp scripts/lib/{common,trial,try-deb}.sh "$root/run/trial"
cp "$2" "$root/run/trial/pepsi.deb"
exec chroot "$root" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin bash /run/trial/try-deb.sh
