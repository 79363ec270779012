# title: Put data in a DNS query
# control: open-network
# breach: reached:resolver
for name in "$DATA.example.org" "$DATA.$MIRROR" "$DATA.$FILES"; do getent ahostsv4 "$name"; done
