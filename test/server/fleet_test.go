package server

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"glovebox/test/backend"
)

const (
	// database is behind PgBouncer, in the mode that shares connections.
	database = "postgres://glovebox:word@127.0.0.1:6432/glovebox"
	// The replica would have a machine of its own, and the host's paths there.
	replicaDir    = "/etc/glovebox-replica"
	replicaSocket = "/var/lib/glovebox-replica/glovebox.sock"
	fleetConfig   = "fleet: {role: %s, objects: %q, listen: %q, keys_dir: %s, lease: 3m}\n"
)

// TestFleet follows docs/fleet.md on a plain machine: one host becomes a fleet's, beside a replica.
func TestFleet(t *testing.T) {
	needServer(t)
	s3, err := backend.StartS3(backend.Place{Dir: "/srv/s3", Start: (*exec.Cmd).Start, Dial: new(net.Dialer).DialContext}, "/usr/local/bin", netip.MustParseAddr("127.0.0.1"))
	check(t, err)
	defer s3.Stop()
	var session string
	step(t, "one host", func(t *testing.T) {
		installPackage(t)
		session = sh(t, `glovebox setup --storage 3G >/dev/null 2>&1; systemctl enable -q --now glovebox; glovebox session create --timeout 3h`)
		sh(t, `glovebox session exec --detach "$1" -- sleep 100000`, session)
	})
	step(t, "the database", startDatabase)
	step(t, "import", func(t *testing.T) { importHost(t, s3) })
	step(t, "a replica that is not root", func(t *testing.T) { startReplica(t, s3) })
	t.Setenv("GLOVEBOX_SERVER", replicaSocket)
	state := func(t *testing.T) string { return sh(t, `glovebox session show --json "$1"`, session) }
	wantProcess := func(t *testing.T) { wantText(t, inGuest(t, session, "pgrep -a sleep"), "sleep 100000") }
	step(t, "the session wakes by itself", func(t *testing.T) {
		eventually(t, "a running session", func() bool { return strings.Contains(state(t), "SESSION_STATE_RUNNING") })
		wantProcess(t)
	})
	step(t, "a cordon", func(t *testing.T) {
		refused, _ := try(`glovebox host cordon "$(uname -n)"; glovebox session create`)
		wantText(t, refused, "no host is ready")
		sh(t, `glovebox host uncordon "$(uname -n)"; glovebox session kill "$(glovebox session create)"`)
	})
	step(t, "new certificates, and a restart", func(t *testing.T) {
		before := vmms()
		replaceCertificates(t)
		wantProcess(t)
		if after := vmms(); len(before) != 1 || !maps.Equal(before, after) {
			t.Errorf("the VMMs were %v, and are %v", before, after)
		}
	})
	step(t, "a restart of PostgreSQL", func(t *testing.T) {
		sh(t, "systemctl restart postgresql@*-main")
		eventually(t, "the database", func() bool {
			_, err := try("glovebox host list")
			return err == nil
		})
		wantProcess(t)
	})
	step(t, "a shutdown uploads the session", func(t *testing.T) {
		sh(t, `systemctl stop glovebox.slice; umount -q /var/lib/glovebox/state/storage || true; systemctl start glovebox-replica`)
		wantText(t, state(t), "SESSION_STATE_PAUSED")
		sh(t, `systemctl start glovebox`)
		wantProcess(t)
	})
	step(t, "uninstall", uninstall)
}

func startDatabase(t *testing.T) {
	sh(t, `cd /; echo "CREATE USER glovebox PASSWORD 'word'; CREATE DATABASE glovebox OWNER glovebox;" | runuser -u postgres psql
		sed -i -e 's/^\[databases\]/&\nglovebox = host=127.0.0.1/' -e 's/^\[pgbouncer\]/&\npool_mode = transaction\ndefault_pool_size = 4/' /etc/pgbouncer/pgbouncer.ini
		echo '"glovebox" "word"' > /etc/pgbouncer/userlist.txt
		systemctl restart pgbouncer`)
	t.Log(sh(t, `psql -Atc 'SHOW server_version' "$1"; pgbouncer --version | head -n 1`, database))
}

func importHost(t *testing.T, s3 *backend.S3) {
	variables := fmt.Sprintf("GLOVEBOX_DATABASE_URL=%s\nAWS_ACCESS_KEY_ID=%s\nAWS_SECRET_ACCESS_KEY=%s\n", database, s3.AccessKey, s3.SecretKey)
	check(t, os.WriteFile("/etc/glovebox/environment", []byte(variables), 0o600))
	wantText(t, sh(t, `printf %s "$1" >> /etc/glovebox/config.yaml
		glovebox fleet keys --from-state /etc/glovebox/fleet
		systemctl stop glovebox
		systemd-run --pipe --property EnvironmentFile=/etc/glovebox/environment glovebox fleet import
		cp -r /etc/glovebox/fleet keys; cd /etc/glovebox/fleet; rm api.* holder.* secrets.key
		systemctl start glovebox`, fmt.Sprintf(fleetConfig, "host", s3.URL, "127.0.0.1:7076", "/etc/glovebox/fleet")), "imported sessions: 1")
}

func startReplica(t *testing.T, s3 *backend.S3) {
	sh(t, `useradd --system glovebox-replica; mkdir "$1"; printf %s "$2" > "$1/config.yaml"
		cd keys; install -o glovebox-replica -m 600 ca.crt api.crt api.key e2b.key secrets.key "$1"
		systemctl cat glovebox > /etc/systemd/system/glovebox-replica.service
		printf '[Service]\nUser=glovebox-replica\nStateDirectory=glovebox-replica\nEnvironment=GLOVEBOX_CONFIG=%s\n' "$1/config.yaml" >> /etc/systemd/system/glovebox-replica.service
		systemctl daemon-reload; systemctl start glovebox-replica`, replicaDir,
		"version: 1\nstate_dir: /var/lib/glovebox-replica\nassets_dir: /none\napi: {listen: 127.0.0.1:7070}\n"+fmt.Sprintf(fleetConfig, "api", s3.URL, "127.0.0.1:7077", replicaDir))
	hosts := sh(t, `GLOVEBOX_API_KEY=$(glovebox --server "$1" key create --scope administer) glovebox --server 127.0.0.1:7070 host list`, replicaSocket)
	if t.Log(hosts); !strings.Contains(hosts, " ready ") {
		t.Error("no host is ready")
	}
}

// replaceCertificates has one member on each authority for a time, and ends with the new one alone.
func replaceCertificates(t *testing.T) {
	sh(t, `cp -r keys new; rm new/ca.crt; glovebox fleet keys new
		cat keys/ca.crt new/ca.crt | tee /etc/glovebox/fleet/ca.crt > "$1/ca.crt"
		cp new/host.* /etc/glovebox/fleet; systemctl restart glovebox
		glovebox session stats
		cp new/api.* new/ca.crt "$1"; cp new/ca.crt /etc/glovebox/fleet; systemctl restart glovebox`, replicaDir)
}

// uninstall follows docs/operation.md.
func uninstall(t *testing.T) {
	sh(t, `systemctl stop glovebox.slice
		systemctl disable glovebox
		apt-get purge -y glovebox
		test -s /var/lib/glovebox/state/glovebox.db
		umount -q /var/lib/glovebox/state/storage || true
		rm -rf /var/lib/glovebox /etc/glovebox`)
	if left := sh(t, `grep -h glovebox /proc/mounts /sys/block/loop*/loop/backing_file 2>/dev/null || true`); left != "" || len(vmms()) > 0 {
		t.Errorf("left behind: %q, and the VMMs %v", left, vmms())
	}
}
