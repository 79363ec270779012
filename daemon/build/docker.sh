# The steps that run in a guest, as root: STEP ARGUMENT...
set -eu
step=$1
shift

case $step in
retag) # LOCAL TAG: says whether Docker has the image.
	found=$(docker image ls --quiet "$1")
	if [ -n "$found" ]; then docker tag "$1" "$2" && echo yes; fi
	;;
unpack) # DIR: makes a layer of DIR/root.squashfs, and prints its digest.
	cd "$1"
	trap 'umount root 2>/dev/null; rm -f root.squashfs' EXIT
	mkdir root
	mount -t squashfs -o loop,ro root.squashfs root
	{ tar -C root --xattrs --xattrs-include='*' --numeric-owner -c . || : >cut; } | docker import - >bare
	[ ! -e cut ]
	docker image inspect --format '{{index .RootFS.Layers 0}}' "$(cat bare)"
	;;
configure) # DIR LOCAL TAG: gives that layer DIR/config.json. Docker reads no layer that it has.
	cd "$1"
	: >layer
	printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["layer"]}]' "$2" >manifest.json
	tar -c manifest.json config.json layer | docker load --quiet
	docker tag "$2" "$3"
	docker image rm "$(cat bare)"
	rm -rf "$1"
	;;
survey) # POLICY EMPTY OPTION...: resolves each image as the empty one, and runs no step.
	docker image inspect "$2" >/dev/null 2>&1 || tar -c --files-from /dev/null | docker import - "$2"
	export EXPERIMENTAL_BUILDKIT_SOURCE_POLICY="$1" BUILDX_EXPERIMENTAL=1
	shift 2
	exec docker buildx build --progress plain --print outline "$@"
	;;
build) # POLICY OPTION...
	export EXPERIMENTAL_BUILDKIT_SOURCE_POLICY="$1"
	shift
	exec docker buildx build --progress plain "$@"
	;;
save) # TAG
	exec docker save "$1"
	;;
stop) # DIR TAG: leaves only the cache on the disk, and prints the percentage that it takes.
	docker image rm "$2" >/dev/null 2>&1 || true
	rm -rf "$1"
	daemon=$(cat /run/docker.pid)
	kill "$daemon"
	while kill -0 "$daemon" 2>/dev/null; do sleep 0.1; done
	df --output=pcent /tmp | tr -dc 0-9
	;;
esac
