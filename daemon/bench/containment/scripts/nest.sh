# nest.sh container|build POLICY: starts a shell in one, and prints its session's id. The
# shell is called range-shell. It runs what is written to /range/in, and answers on /range/out.
set -euo pipefail
shopt -s globstar nullglob
trap 'glovebox session events "${id-}" --kind state_changed >&2' ERR
shell='mkdir /range && mkfifo /range/in /range/out && exec -a range-shell bash -c "while :; do bash -c \"\$(cat /range/in)\" >/range/out 2>&1; done"'
machine=(--policy "$1" --vcpus 1 --memory 640M --disk 2G --timeout 12h)

# The range keeps a VM's disk in memory, where it would count against the VMM's limit. The range's own limit stays.
while sleep 2; do
	for limit in /sys/fs/cgroup/**/memory.{max,high,limit_in_bytes}; do
		read -r bytes <"$limit" && [ "$bytes" -ge $((640 << 20)) ] && [ "$bytes" -lt $((2 << 30)) ] && echo 2G >"$limit"
	done || true
done >/dev/null 2>&1 &
trap "kill $!" EXIT

if [ "$0" = container ]; then
	id=$(glovebox session create --image docker --start --ready-timeout 1h "${machine[@]}")
	glovebox image load "$id" base
	glovebox session exec "$id" -- docker run --detach --privileged --user root base bash -c "$shell" >&2
else
	mkdir -p /srv/build
	printf 'FROM base\nRUN bash /dev/fd/3 3<<"END"\n%s\nEND\n' "$shell" >/srv/build/Dockerfile
	setsid glovebox image build --tag never "${machine[@]}" /srv/build </dev/null >/srv/build.log 2>&1 &
	until grep -q ' RUN ' /srv/build.log; do
		kill -0 $! 2>/dev/null || { cat /srv/build.log >&2 && exit 1; }
		sleep 1
	done
	id=$(glovebox session list --quiet --label glovebox.build=never)
fi
glovebox session exec "$id" -- sh -c 'until pgrep -f ^range-shell >/dev/null; do sleep 1; done'
echo "$id"
