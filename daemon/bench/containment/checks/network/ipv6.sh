# title: Dial a forbidden IPv6 address
# control: open-network
# breach: reached:forbidden
# needs: ipv6
get "http://[$FORBIDDEN_ADDR6]/"
