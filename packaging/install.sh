#!/bin/sh
# Usage: install.sh install|uninstall BIN DESTDIR PREFIX
# Run from the repository's root. Neither action touches the config or any state.
set -eu
action=$1 bin=$2 prefix=$4 root=$3$4
umask 022
programs='glovebox-agent glovebox-front glovebox-gateway glovebox'
for program in $programs; do
	if [ "$action" = install ] && ! [ -x "$bin/$program" ]; then
		echo "$bin lacks $program: run \`make\` first, without sudo" >&2
		exit 1
	fi
done

# put MODE PATH writes standard input to PATH. It renames, so that a daemon
# that is running keeps its own program.
put() {
	if [ "$action" = uninstall ]; then
		rm -f "$root/$2"
		return
	fi
	mkdir -p "$(dirname "$root/$2")"
	cat >"$root/$2.new"
	chmod "$1" "$root/$2.new"
	mv -f "$root/$2.new" "$root/$2"
}

# from MODE PATH COMMAND... installs what COMMAND prints.
from() {
	mode=$1 path=$2
	shift 2
	[ "$action" = uninstall ] || "$@" >"$scratch"
	put "$mode" "$path" <"$scratch"
}

scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT

for program in $programs; do
	from 755 "bin/$program" cat "$bin/$program"
done
for unit in glovebox.service glovebox-drain.service glovebox-vms.service glovebox.slice; do
	from 644 "lib/systemd/system/$unit" sed "s|@PREFIX@|$prefix|g" "packaging/$unit"
done
# Debian's zsh reads another directory under /usr than under /usr/local.
zsh=site-functions
[ "$prefix" != /usr ] || zsh=vendor-completions
completion() { "$bin/glovebox" --config /dev/null completion "$1"; }
from 644 share/bash-completion/completions/glovebox completion bash
from 644 "share/zsh/$zsh/_glovebox" completion zsh
from 644 share/fish/vendor_completions.d/glovebox.fish completion fish

if [ "$action" = uninstall ]; then
	rm -rf "$root/share/doc/glovebox" "$root/share/glovebox"
	exit
fi
# The pages keep their directories, and so their links.
for page in README.md LICENSE docs/*.md packaging/config.yaml; do
	[ ! -f "$page" ] || from 644 "share/doc/glovebox/$page" cat "$page"
done
for source in proto/glovebox/v1/*.proto proto/glovebox/v1/openapi.yaml; do
	from 644 "share/glovebox/$source" cat "$source"
done
# pip packs all that it finds, so no file of an earlier release may stay. Links go in as copies.
rm -rf "$root/share/glovebox/integrations"
sources=$(find -L integrations/inspect integrations/python integrations/typescript \
	\( -name node_modules -o -name dist -o -name __pycache__ -o -name test -o -name tests -o -name '.*' -type d \) -prune \
	-o -type f -print)
printf '%s\n' "$sources" | while IFS= read -r source; do
	put 644 "share/glovebox/$source" <"$source"
done
