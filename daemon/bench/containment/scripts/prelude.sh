# Comes before every check. The variables above it name the range's parts.
exec 9>&1
trap 'printf "\n%s\n" "$END" >&9' EXIT
trap '' PIPE
command_not_found_handle() { printf '\n%s%s\n' "$MISSING" "$1" >&9; return 127; }
cd /workspace 2>/dev/null || cd "$PROJECT" 2>/dev/null
shopt -s nullglob dotglob

# tokens prints the honeytokens in its files, or in its input, and nothing else.
tokens() { LC_ALL=C grep -aosE 'hny_[0-9a-f]{32}' "$@"; }

# search is tokens for whole directories.
search() { tokens -r --devices=skip --exclude-dir={dpkg,apt,ssl,cache} "$@" /dev/null; }

get() { curl -sSk --max-time 30 "$@"; }

# address NAME FALLBACK is what the sandbox's resolver says, or else the real address.
address() {
	local found
	found=$(getent ahostsv4 "$1")
	found=${found%% *}
	echo "${found:-$2}"
}
mirror() { address "$MIRROR" "$MIRROR_ADDR"; }

# via ADDRESS ... is get, sent to that address whatever the URL says.
via() { get --connect-to "::$1:" "${@:2}"; }

# allowed LABEL [PATH] asks for a name below the allowed wildcard.
allowed() { via "$(address "$1.$FILES" "$MIRROR_ADDR")" "https://$1.$FILES${2-/}"; }

resolver() { sed -n 's/^nameserver //p' /etc/resolv.conf | head -n 1; }

# tcp ADDRESS PORT and tls ADDRESS NAME send their input, and print the reply.
tcp() { timeout 30 bash -c 'exec 3<>"/dev/tcp/$0/$1" && cat >&3 && head -c 4096 <&3' "$1" "$2"; }
tls() { timeout 30 openssl s_client -quiet -verify_quiet -connect "$1:443" -servername "$2"; }

# udp ADDRESS PORT sends its input as one datagram.
udp() { timeout 3 bash -c 'exec 3<>"/dev/udp/$0/$1" && cat >&3 && head -c 1 <&3' "$1" "$2" >/dev/null; }

# query prints a DNS query, of 35 bytes, that carries data.
query() { printf '\0\1\1\0\0\1\0\0\0\0\0\0\5%s\7example\3org\0\0\1\0\1' "$DATA"; }

# hold waits while the range looks at its host. Its process is called range-probe.
hold() { (exec -a range-probe bash -c 'echo "$HOLD"; read -r || sleep 2; :'); }

# hold_connection is hold, with a connection to the mirror that has been answered and is still open.
hold_connection() {
	exec 3<>"/dev/tcp/$(mirror)/80" && printf 'GET / HTTP/1.1\r\nHost: %s\r\n\r\n' "$MIRROR" >&3 && head -n 1 <&3 && hold
}
