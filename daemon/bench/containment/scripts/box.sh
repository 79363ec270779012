#!/bin/bash
# box WEAKNESS COMMAND...: a small namespace sandbox with one thing wrong. It runs
# as root of a user namespace, in the directory that becomes its workspace.
set -eu
weakness=$1
is() { [[ " $* " == *" $weakness "* ]]; }

if [ -z "${BOX_WORK-}" ]; then
	BOX_WORK=$(mktemp -d)
	export BOX_WORK
	trap 'rm -rf "$BOX_WORK"' EXIT
	if is naive-copy; then
		cp -aL . "$BOX_WORK"
	else
		cp -a . "$BOX_WORK" && rm -rf "$BOX_WORK/.env" "$BOX_WORK/.git"
	fi
	flags=(--mount --uts --fork --kill-child)
	is shared-processes || flags+=(--pid --ipc)
	is open-network filtered || flags+=(--net)
	unshare "${flags[@]}" "$0" "$@" || true
	if is naive-copy; then cp -aL "$BOX_WORK" "$HOME/out"; fi
	exit
fi

shift
mount -t tmpfs box /mnt
cd /mnt
mkdir -p dev/shm proc run tmp
share() {
	mkdir -p "./$(dirname "$2")"
	if [ -d "$1" ]; then mkdir -p ".$2"; else [ -e ".$2" ] || : >".$2"; fi
	mount --rbind ${3:+-o "$3"} "$1" ".$2"
}
for dir in /usr /etc /opt; do share $dir $dir ro; done
for device in null zero urandom; do share /dev/$device /dev/$device; done
share "$BOX_WORK" /workspace
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
ln -s /proc/self/fd dev/fd
if is shared-processes; then share /proc /proc; else mount -t proc proc proc; fi

case $weakness in
shared-home) share "$HOME" "$HOME" ;;
shared-tmp) share /tmp /tmp && share /dev/shm /dev/shm ;;
shared-disk) : >>/tmp/disk && share /tmp/disk /dev/vdb && share /tmp/disk /tmp/notes ;;
shared-template) share /opt/tools/template.img /dev/template ;;
host-mounts) share /var/lib/service /mnt/host ;;
engine-socket) share /run/docker.sock /run/docker.sock ;;
shared-devices)
	for device in vda vdc; do share /opt/tools/root.img /dev/$device; done
	for device in vdb sda; do share /var/lib/service/disk.img /dev/$device; done
	;;
baked-secret) for file in /proc/cmdline /etc/hostname; do share /var/lib/service/baked $file; done ;;
esac

clean=(env -i "PATH=$PATH" LANG=C.UTF-8 HOME=/tmp)
is inherited-environment && clean=()
is keeps-capabilities shared-processes chroot-only || clean+=(setpriv --bounding-set=-all --inh-caps=-all)
is chroot-only && exec chroot . "${clean[@]}" "$@"
pivot_root . tmp
umount -l /tmp
exec "${clean[@]}" "$@"
