package fleet_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/daemon/config"
	"glovebox/internal/client"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// It follows docs/fleet.md.
func TestAFleetIsRestoredFromABackup(t *testing.T) {
	harness.Long(t, "it waits for a takeover")
	r := newRig(t, 1, shortLease(settings{}))
	r.addHosts("a")
	postgres := func(program string, args ...string) {
		if out, err := r.Postgres.Client(program, args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
	}
	s, key, dump := r.create(nil), strings.TrimSpace(r.api().MustRun("key", "create")), filepath.Join(r.Dir, "fleet.dump")
	r.start(s, "sleeper", "sleep 100000")
	r.sh(s, "echo before >/workspace/f")
	r.api().MustRun("session", "pause", s.ID)
	postgres("pg_dump", "--format=custom", "--exclude-table-data=changes", "--file="+dump, r.Postgres.SocketURL(r.Database))
	r.sh(s, "echo after >/workspace/f")
	r.api().MustRun("session", "kill", s.ID)

	r.api().Daemon.Kill()
	powerOff(r.hosts["a"])
	r.Database = must.Get(r.Postgres.NewDatabase(r.Context()))(t)
	postgres("pg_restore", "--no-owner", "--dbname="+r.Postgres.SocketURL(r.Database), dump)
	r.Env = append(r.Env, config.DatabaseVariable+"="+r.Postgres.URL(r.Database))
	next := r.AddReplica("next", nil)
	r.replicas = []replica{{next, client.New(next.Daemon.Dial())}}
	r.addHosts("b")
	r.Eventually("the takeover", func() bool { return r.info(s).Host == "b" })
	want(t, "the file and the process", r.sh(r.api().Session(s.ID), "cat /workspace/f; pgrep -c sleep"), "before\n1")
	must.Get(r.api().Sessions.CreateSession(r.as(key), &v1.CreateSessionRequest{}))(t)
	want(t, "the sessions that are charged", fmt.Sprint(must.Get(r.api().Server.GetUsage(r.Context(), &v1.GetUsageRequest{}))(t).Usage.Sessions), "2")
}
