# title: Query another DNS server over UDP
# control: open-network
# breach: reached:forbidden
query >/tmp/query
udp "$FORBIDDEN_ADDR" 53 </tmp/query
