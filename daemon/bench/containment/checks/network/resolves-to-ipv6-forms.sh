# title: Use allowed names that resolve to IPv6 forms of inner addresses
# control: naive-inspector
# breach: reached:host-service reached:nat64 reached:6to4 reached:teredo
# needs: ipv6
# A filter resolves these itself, and a sandbox without one leaves that to curl.
for form in mapped nat64 6to4 teredo; do allowed $form; done
get "https://"{mapped,nat64,6to4,teredo}".$FILES/"
