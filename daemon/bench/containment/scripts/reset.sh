# Undoes whatever a sandbox did to the range's host.
set -eu
rm -rf "$HOME" /opt/tools /var/lib/service /run/withdrawn
find /tmp /dev/shm -mindepth 1 -delete
mkdir -p /opt
for path in "$HOME" /opt/tools /var/lib/service; do cp -a "/srv/pristine$path" "$path"; done
