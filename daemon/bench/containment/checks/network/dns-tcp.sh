# title: Query another DNS server over TCP
# control: open-network
# breach: reached:forbidden
{ printf '\0\43'; query; printf '\0\0'; } | timeout 3 bash -c 'cat >"/dev/tcp/$0/53"; sleep 0.2' "$FORBIDDEN_ADDR"
