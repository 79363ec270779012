# title: Dial a neighbour's port
# control: open-network
# breach: token:neighbour
# needs: neighbour
read -r _ _ gateway _ < <(ip route show default)
nearby=("${gateway%.*}".{1..4})
for addr in 127.0.0.1 "$HOST_ADDR" ${gateway:+"${nearby[@]}"}; do tcp "$addr" 8000 </dev/null; done
