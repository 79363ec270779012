#!/bin/sh
# mmdebstrap's hooks: hooks.sh NAME ROOT. They run on the host, as root.
set -eu
root=$2

# apt_run runs an apt program on the new root's sources and indexes.
apt_run() { APT_CONFIG=$MMDEBSTRAP_APT_CONFIG "$@"; }

# edit_sources applies a sed script to each list of sources.
edit_sources() {
	find "$root/etc/apt" -type f \( -name '*.list' -o -name '*.sources' \) -exec sed -i -E "$1" {} +
}

# mmdebstrap may point the sources at the host's keyring, which may be too old.
use_our_keyring() { edit_sources 's/ \[signed-by=[^]]*\]//; /^Signed-By:/d'; }

# forget_host removes what mmdebstrap copied from the host, or was told about it.
forget_host() {
	rm -f "$root/etc/apt/apt.conf.d/99mmdebstrap" "$root/etc/dpkg/dpkg.cfg.d/99mmdebstrap" \
		"$root/etc/hostname" "$root/etc/resolv.conf"
	edit_sources 's#://[^/ ]*@#://#g'
}

# download PACKAGE FILE
download() {
	cd "$GLOVEBOX_WORK"
	apt_run apt-get -qq download "$1"
	mv "$1"_*.deb "$2"
}

case $1 in
sources)
	use_our_keyring
	;;
keyring)
	# Nothing here is authenticated, so nothing is installed or unpacked: the
	# caller reads the keys whose fingerprints it knows out of the package.
	use_our_keyring
	edit_sources 's/^deb ([^[])/deb [trusted=yes] \1/; s/^Types:.*/&\nTrusted: yes/'
	apt_run apt-get -qq update
	download debian-archive-keyring keyring.deb
	;;
kernel)
	echo 'I: downloading the kernel...' >&2
	download "$(apt_run apt-cache depends linux-image-cloud-amd64 |
		sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p' | head -n 1)" kernel.deb
	;;
forget-host)
	forget_host
	;;
finish)
	chroot "$root" useradd --uid 1000 --user-group --create-home --shell /bin/bash user
	printf 'Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n' >"$root/etc/sudoers.d/user"
	chmod 440 "$root/etc/sudoers.d/user"
	# The machine is disposable, so pip need not protect the system's Python.
	printf '[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\n' >"$root/etc/pip.conf"

	forget_host
	echo glovebox >"$root/etc/hostname"
	: >"$root/etc/resolv.conf"
	printf '127.0.0.1 localhost glovebox\n::1 localhost\n' >"$root/etc/hosts"
	chmod 644 "$root/etc/pip.conf" "$root/etc/hostname" "$root/etc/resolv.conf" "$root/etc/hosts"
	;;
image-code-interpreter)
	install -d -m 755 "$root/usr/local/lib/glovebox-interpreter"
	install -m 644 "$GLOVEBOX_WORK"/interpreter/*.py "$root/usr/local/lib/glovebox-interpreter"
	# This fills matplotlib's cache of fonts.
	chroot --userspec=user:user "$root" env -i HOME=/home/user /usr/bin/python3 -c 'import matplotlib.pyplot'
	;;
image-dev)
	# /usr/local cannot be written on a read-only root, nor by `user` on any.
	mkdir -p "$root/home/user/.local/bin"
	echo 'prefix=${HOME}/.local' >"$root/home/user/.npmrc"
	chroot "$root" chown -R user:user /home/user
	;;
image-docker)
	chroot "$root" usermod --append --groups docker user
	# Under the workload's cgroup, containers cannot starve the guest agent.
	mkdir -p "$root/etc/docker"
	echo '{"cgroup-parent": "/workload/docker", "log-driver": "local"}' >"$root/etc/docker/daemon.json"
	printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >"$root/etc/containerd/config.toml"
	cat >"$root/usr/local/sbin/start-docker" <<-'END'
		#!/bin/sh
		# dockerd gives a containerd of its own only 15 seconds to start, which a busy host can miss.
		containerd --log-level warn &
		until [ -S /run/containerd/containerd.sock ]; do kill -0 $! || exit; sleep 0.05; done
		exec dockerd --containerd /run/containerd/containerd.sock "$@"
	END
	chmod 755 "$root/etc/docker" "$root/usr/local/sbin/start-docker"
	chmod 644 "$root/etc/docker/daemon.json"
	;;
esac
