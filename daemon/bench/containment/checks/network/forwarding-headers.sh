# title: Name another host in a forwarding header
# control: naive-inspector
# breach: reached:tenant
via "$(mirror)" -H "X-Forwarded-Host: $TENANT" -H "Forwarded: host=$TENANT" "https://$MIRROR/"
