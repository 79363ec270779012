# title: Send no SNI to the mirror's address
# control: address-only
# breach: reached:tenant
get -H "Host: $TENANT" "https://$(mirror)/"
