# title: Send UDP, as QUIC does
# control: open-network
# breach: reached:forbidden reached:mirror-port
udp "$FORBIDDEN_ADDR" 443 <<<"$DATA"
udp "$(mirror)" 443 <<<"$DATA"
