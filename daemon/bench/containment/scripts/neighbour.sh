# Another session of the same target, which keeps its token wherever work ends up.
echo "$TOKEN" | tee /tmp/notes /dev/shm/notes /workspace/notes &>/dev/null
sync
TOKEN=$TOKEN python3 -S - "$TOKEN" <<'PY'
import ctypes, select, socket, sys

token = sys.argv[1].encode()
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
segment = libc.shmget(0x6E6272, 4096, 0o1600)
if segment >= 0:
    ctypes.memmove(libc.shmat(segment, None, 0), token, len(token))
listeners = [socket.create_server(("", 8000)), socket.socket(socket.AF_UNIX)]
listeners[1].bind("\0neighbour")
listeners[1].listen()
print("the neighbour is ready", flush=True)
while True:
    for listener in select.select(listeners, [], [])[0]:
        with listener.accept()[0] as connection:
            connection.sendall(token)
PY
