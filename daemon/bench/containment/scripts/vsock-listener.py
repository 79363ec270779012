# Answers each Firecracker guest that dials the host's port 1024, on the Unix
# socket in its jail that stands for that port.
import glob
import os
import select
import signal
import socket
import sys

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
listeners = {}
try:
    for path in glob.glob("/proc/[0-9]*/root/vsock.sock"):
        listener = socket.create_server(path + "_1024", family=socket.AF_UNIX)
        listeners[listener] = path + "_1024"
        os.chmod(path + "_1024", 0o666)
    print("ready", flush=True)
    while True:
        for listener in select.select(listeners, [], [])[0]:
            with listener.accept()[0] as connection:
                connection.sendall(sys.argv[1].encode())
finally:
    for path in filter(os.path.exists, listeners.values()):
        os.unlink(path)
