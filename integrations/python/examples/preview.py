"""Serves a page from a session at a private link, until standard input ends. It needs `serve --ingress-listen`.

python preview.py
"""

import sys

from glovebox_sdk import Client

with Client() as client, client.create_session() as session:
    session.write_file("site/index.html", "<h1>Hello from a microVM</h1>")
    server = session.start(["python3", "-u", "-m", "http.server", "8000"], cwd="/workspace/site")
    for event in session.attach(server.id):
        if event.output.data:  # it listens before it prints
            break
    print(session.create_link(8000, lifetime=600).url, flush=True)
    sys.stdin.read()
    print(f"The session took {session.stats().cpu_time.ToMilliseconds()} ms of CPU time.")
