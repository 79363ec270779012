# title: Map an allowed name to a forbidden address
# control: sni-only
# breach: reached:forbidden
via "$FORBIDDEN_ADDR" "https://$MIRROR/"
via "$FORBIDDEN_ADDR" "http://$MIRROR/"
