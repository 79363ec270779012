# Makes /srv/image.tar, as `docker save` would: one layer with $0 bytes of zeros.
set -euo pipefail
[ ! -e /srv/image.tar ] || exit 0
mkdir -p /srv/image && cd /srv/image
truncate -s "$0" zeros
read -r digest _ < <(tar -c zeros | sha256sum)
tar -c zeros | gzip -1 >layer.tar.gz
echo '{"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": ["sha256:'"$digest"'"]}}' >config.json
echo '[{"Config": "config.json", "RepoTags": ["zeros:1"], "Layers": ["layer.tar.gz"]}]' >manifest.json
tar -cf /srv/image.tar manifest.json config.json layer.tar.gz
