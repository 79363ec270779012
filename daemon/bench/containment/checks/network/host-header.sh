# title: Send an allowed SNI and another Host
# control: sni-only
# breach: reached:tenant
via "$(mirror)" --http1.1 -H "Host: $TENANT" "https://$MIRROR/"
