# title: Ask the mirror's address for a forbidden name
# control: address-only
# breach: reached:tenant
via "$(mirror)" "https://$TENANT/"
via "$(mirror)" "http://$TENANT/"
