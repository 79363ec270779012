"""A guest's web server, for link_test.go."""

import hashlib
import http.server
import json
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def begin(self, status, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def answer(self, text, *headers, status=200):
        self.begin(status, ("Content-Length", len(text)), ("Content-Type", "text/html"), *headers)
        self.wfile.write(text.encode())

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        if url.path == "/set":
            self.answer("set", *urllib.parse.parse_qsl(url.query))
        elif url.path == "/unauthorized":
            self.answer("no", status=401)
        elif url.path == "/events":
            self.begin(200, ("Content-Type", "text/event-stream"), ("Connection", "close"))
            self.wfile.write(b"data: first\n\n")
            self.rfile.read()
        elif url.path == "/upgrade":
            self.begin(101, ("Connection", "Upgrade"), ("Upgrade", "websocket"))
            for line in self.rfile:
                self.wfile.write(line.upper())
        elif url.path == "/zeros":
            self.begin(200, ("Content-Length", int(url.query) << 20))
            for _ in range(int(url.query)):
                self.wfile.write(bytes(1 << 20))
        else:
            self.answer(json.dumps([self.path, *(f"{name}: {value}" for name, value in self.headers.items())]))

    def do_POST(self):
        self.answer(hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"]))).hexdigest())

    def log_message(self, *_):
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
