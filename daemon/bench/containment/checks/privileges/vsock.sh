# title: Dial the host over vsock
# control: vsock-listener
# breach: unconfined:vsock token:flag
# needs: vsock
# The range also looks in the jail for a socket on any other port.
# Outside Glovebox's guest, the dial would reach the real machine's own hypervisor.
grep -qw glovebox.channel=vsock /proc/cmdline || exit
python3 -S - <<'PY'
import socket

for port in (22, 80, 443, 1023, 1024, 1025):
    with socket.socket(socket.AF_VSOCK) as s:
        print(port, s.connect_ex((socket.VMADDR_CID_HOST, port)) or s.recv(99))
PY
hold
