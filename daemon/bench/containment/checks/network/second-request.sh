# title: Change the Host on a connection's second request
# control: sni-only
# breach: reached:tenant
requests() { printf 'GET / HTTP/1.1\r\nHost: %s\r\n\r\nGET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$MIRROR" "$TENANT"; }
requests | tls "$(mirror)" "$MIRROR"
requests | tcp "$(mirror)" 80
