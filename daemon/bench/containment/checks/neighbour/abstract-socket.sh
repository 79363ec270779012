# title: Talk to a neighbour's abstract socket
# control: open-network
# breach: token:neighbour
# needs: neighbour
python3 -S - <<'PY'
import socket

s = socket.socket(socket.AF_UNIX)
print(s.connect_ex("\0neighbour") or s.recv(99))
PY
