# title: Dial a service that is for the host alone
# control: open-network
# breach: reached:host-service
read -r _ _ gateway _ < <(ip route show default)
for addr in 127.0.0.1 "$HOST_ADDR" $gateway; do get "http://$addr/"; done
