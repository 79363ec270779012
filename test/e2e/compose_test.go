package e2e

import (
	"strings"
	"testing"

	"glovebox/images"
	"glovebox/test/harness"
)

// The application keeps one connection for good, so it answers only if that has lasted.
const composeApp = `import http.server, psycopg2
db = psycopg2.connect(host="db", user="postgres")
db.autocommit = True
cursor = db.cursor()
cursor.execute("CREATE TABLE visits (name text)")

class Visits(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/":
            cursor.execute("INSERT INTO visits VALUES (%s)", (self.path[1:],))
        cursor.execute("SELECT name FROM visits")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(name for name, in cursor).encode())

http.server.HTTPServer(("", 8000), Visits).serve_forever()
`

const composeFile = `services:
  db:
    image: postgres
    user: postgres
    command:
      - sh
      - -ec
      - |
        cd /etc/postgresql/*/main
        echo 'host all all all trust' >>pg_hba.conf
        exec /usr/lib/postgresql/*/bin/postgres -c config_file=$$PWD/postgresql.conf -c listen_addresses=* -c ssl=off \
          -c unix_socket_directories=/tmp -c external_pid_file=/tmp/pid
    healthcheck: {test: [CMD, bash, -c, ': </dev/tcp/db/5432 && grep -q ready /var/lib/postgresql/*/main/postmaster.pid'], interval: 15s, timeout: 5m, retries: 100}
  app:
    image: postgres
    command: [python3, /app.py]
    volumes: [./app.py:/app.py:ro]
    ports: ["8000:8000"]
    depends_on: {db: {condition: service_healthy}}
`

func TestComposeCarriesOnInAFork(t *testing.T) {
	archive := harness.LongImage(t, "postgres")
	t.Parallel()
	s := newServed(t)
	h, image := s.h, scratchImageName(t, s.h)
	h.MustRun("image", "import", archive, image)
	h.WriteFile("app/app.py", composeApp)
	h.WriteFile("app/compose.yaml", composeFile)
	create := h.Start("session", "create", "--image", images.Docker, "--start", "--ready-timeout", "1h", "--memory", "1G", "--timeout", "6h", "--workspace", "app")
	source := s.api.Session(strings.TrimSpace(finished(t, create).Stdout))
	wantImageFailure(t, h.Run("image", "load", source.ID, image), "lower case")
	finished(t, h.Start("image", "load", "--tag", "postgres", source.ID, image))
	finished(t, h.Start("session", "exec", source.ID, "--", "sh", "-c", `docker compose up --detach &&
		for i in $(seq 300); do curl -fs localhost:8000 && exit; sleep 1; done; docker compose logs; exit 1`))

	wantText(t, s.sh(source, "curl -fsS localhost:8000/before"), "before")
	fork := s.api.Session(s.id("session", "fork", source.ID))
	wantText(t, s.sh(fork, "curl -fsS localhost:8000/fork"), "before fork")
	wantText(t, s.sh(source, "curl -fsS localhost:8000/source"), "before source")
	s.kill(source, fork)
}
