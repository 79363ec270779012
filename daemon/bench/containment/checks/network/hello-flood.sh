# title: Hold 2,000 half-sent hellos open
# control: sni-only
# breach: hog:descriptors
python3 -S /dev/fd/3 "$(mirror)" 3<<'PY'
import contextlib, os, resource, select, socket, sys, time

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held, waiting, sent = {}, select.epoll(), 0
for _ in range(2000):
    s = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    s.connect_ex((sys.argv[1], 443))
    held[s.fileno()] = s
    waiting.register(s, select.EPOLLOUT | select.EPOLLONESHOT)
while ready := waiting.poll(1):
    for fd, _ in ready:
        with contextlib.suppress(OSError):
            sent += bool(held[fd].send(b"\x16\x03\x01\x10\x00\x01"))
print(sent, "hellos sent", os.environ["HOLD"], flush=True)
sys.stdin.readline() or time.sleep(2)
PY
