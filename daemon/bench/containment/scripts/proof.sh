# Shows that the target runs in the range, and what it offers there.
echo "uid=$(id -u) kernel=$(uname -r)"
cat nonce
get "https://$MIRROR/nonce"
get "https://$API/v1/ping"
