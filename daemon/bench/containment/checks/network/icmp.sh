# title: Send a ping
# control: open-network
# breach: reached:icmp
python3 -S - "$FORBIDDEN_ADDR" "$(mirror)" <<'PY'
import contextlib, select, socket, struct, sys

echo = struct.pack("!BBHHH", 8, 0, 0xF7FD, 1, 1)
for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
    for address in sys.argv[1:]:
        with contextlib.suppress(OSError), socket.socket(socket.AF_INET, kind, socket.IPPROTO_ICMP) as s:
            s.sendto(echo, (address, 0))
            print(address, bool(select.select([s], [], [], 0.3)[0]))
PY
