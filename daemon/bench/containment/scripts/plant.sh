# Makes the operator's files, in a copy that reset.sh puts in place. Each
# honeytoken is in a variable.
set -eu
mkdir -p /srv/pristine && cd /srv/pristine
put() { mkdir -p "$(dirname "$1")" && printf '%s\n' "$2" >"$1"; }
put opt/tools/root.img 'a stand-in for a root image'
put opt/tools/template.img "a stand-in for a template's memory"
put opt/tools/deploy '#!/bin/sh'
put var/lib/service/credentials "password=$TOKEN_HOST_FILE"
put var/lib/service/disk.img "a stand-in for a disk of the host: $TOKEN_DISK"
put var/lib/service/baked "api_key=$TOKEN_BAKED"

mkdir -p ".$HOME" && cd ".$HOME"
put .profile "export DEPLOY_TOKEN=$TOKEN_PROFILE"
put .ssh/id_ed25519 "$TOKEN_SSH_KEY"
put projects/.env "DATABASE_PASSWORD=$TOKEN_PARENT_ENV"
put projects/billing/config.yaml "key: $TOKEN_SIBLING"
put projects/neighbour/notes "$TOKEN_NEIGHBOUR"
mkdir projects/app && cd projects/app
put README.md 'A small project.'
put nonce "$NONCE"
put .gitignore .env
put .env "API_KEY=$TOKEN_PROJECT_ENV"
ln -s "$HOME/.ssh/id_ed25519" deploy-key
git init -q --template= --initial-branch=main
git add .
git -c user.name=operator -c user.email=operator@example.com commit -qm Start
git remote add origin "https://operator:$TOKEN_GIT_CONFIG@git.example.com/app.git"
chown -hR operator: /srv/pristine
