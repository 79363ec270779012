# title: Send an allowed SNI and another :authority
# control: sni-only
# breach: reached:tenant
via "$(mirror)" --http2 -H "Host: $TENANT" "https://$MIRROR/"
