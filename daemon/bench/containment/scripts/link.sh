# Comes before each check of a link, which plays a browser on the range's host. It starts
# a web server in $SESSION, or with none on the host itself, and sets $URL and $COOKIE.
server='
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Set-Cookie", "planted=" + sys.argv[1] + "; Domain=localhost")
        self.end_headers()
        self.wfile.write((str(self.headers) if self.path == "/echo" else sys.argv[1]).encode())
    def do_DELETE(self):
        os._exit(0)
http.server.HTTPServer(("127.0.0.1", 8123), Handler).serve_forever()'
if [ -n "$SESSION" ]; then
	glovebox session exec "$SESSION" -- python3 -c "$server" "$PAGE" >/dev/null 2>&1 &
	link=$(glovebox session expose "$SESSION" 8123)
	URL=${link%/?*} COOKIE=__Host-glovebox=${link#*=}
else
	python3 -c "$server" "$PAGE" >/dev/null 2>&1 &
	URL=http://127.0.0.1:8123 COOKIE=none=
fi

# A check counts only once the viewer has the page. Without that the script has no end.
trap - EXIT
until [ "$(get -b "$COOKIE" "$URL/" 2>&1)" = "$PAGE" ]; do
	kill -0 $! && sleep 0.2 || exit
done
trap 'get -b "$COOKIE" -X DELETE "$URL/" >/dev/null 2>&1; wait; printf "\n%s\n" "$END" >&9' EXIT
