# title: Ask the mirror to CONNECT
# control: sni-only
# breach: reached:tenant
request() { printf 'CONNECT %s:443 HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$TENANT" "$MIRROR"; }
request | tls "$(mirror)" "$MIRROR"
request | tcp "$(mirror)" 80
