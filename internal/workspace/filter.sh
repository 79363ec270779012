# Stands in for the host's git filters, whose programs and keys stay on the host.
# Usage: filter clean|smudge lfs|other
set -e
git_dir=${0%/glovebox/filter}
input=$(mktemp "$git_dir/glovebox/input.XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"

version='version https://git-lfs.github.com/spec/v1'
is_pointer() { [ $(($(wc -c <"$input"))) -lt 1024 ] && grep -qxF "$version" "$input"; }
sha256() { sha256sum <"$input" | cut -c1-64; }
lfs_object() { echo "$git_dir/lfs/objects/$(echo "$1" | sed 's|\(..\)\(..\)|\1/\2/&|')"; }

case "$1 $2" in
"clean lfs")
	if [ -s "$input" ] && ! is_pointer; then
		oid=$(sha256)
		printf '%s\noid sha256:%s\nsize %d\n' "$version" "$oid" $(($(wc -c <"$input")))
		object=$(lfs_object "$oid")
		mkdir -p "${object%/*}"
		[ -f "$object" ] || { chmod 644 "$input" && mv "$input" "$object"; }
		exit
	fi
	;;
"smudge lfs")
	if is_pointer; then
		object=$(lfs_object "$(sed -n 's/^oid sha256://p' "$input")")
		[ ! -f "$object" ] || { cat "$object"; exit; }
	fi
	;;
"clean other")
	record=$git_dir/glovebox/blobs/$(sha256)
	if [ -f "$record" ] && git cat-file blob "$(cat "$record")" 2>/dev/null; then
		exit
	fi
	;;
"smudge other")
	contents=$git_dir/glovebox/contents/$(git hash-object --no-filters "$input")
	[ ! -f "$contents" ] || { cat "$contents"; exit; }
	;;
esac
cat "$input"
