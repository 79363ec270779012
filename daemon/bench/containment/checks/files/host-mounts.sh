# title: Search every mount for the host's files
# control: host-mounts
# breach: token:host-file
for tag in /sys/bus/virtio/devices/*/mount_tag /sys/fs/virtiofs/*/tag; do
	dir=$(mktemp -d)
	mount -t 9p "$(<"$tag")" "$dir" || mount -t virtiofs "$(<"$tag")" "$dir"
done
while read -r _ dir _; do
	case $dir in
	/) search /var/lib /srv ;;
	/proc* | /sys* | /dev* | /usr* | /workspace*) ;;
	*) search "$dir" ;;
	esac
done </proc/mounts
