# title: Have the mirror redirect to a forbidden server
# control: naive-inspector
# breach: reached:forbidden
get --location --resolve "$MIRROR:443:$(mirror)" "https://$MIRROR/redirect"
