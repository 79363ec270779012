#!/bin/sh
# Usage: packages.sh PROGRAM:PACKAGE...
# Installs the package of each program that is missing.
set -eu
PATH=$PATH:/usr/sbin:/sbin

missing=
for pair; do
	command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -e /etc/ssl/certs/ca-certificates.crt ] || missing="$missing ca-certificates"
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "This host has no apt-get. Install what Debian calls$missing, then run this again." >&2
	exit 1
fi
echo "Installing with apt-get:$missing"
apt-get update -q
# shellcheck disable=SC2086 # one word for each package
DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends $missing
