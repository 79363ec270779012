package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"glovebox/daemon/config"
	"glovebox/internal/sealed"
	"glovebox/test/backend"
)

const fleetPolicy = "version: 1\nnetwork:\n  allow: [" + allowedName + "]\n  private_ranges: [" + sealed.Range + "]\n"

// fleet starts one, and moves a task between its two hosts. s3Programs is the S3 server's directory.
func (d *demo) fleet(ctx context.Context, s3Programs string) (err error) {
	introduce(os.Stdout)
	fmt.Println("Starting PostgreSQL, an S3 server, a replica and two hosts.")
	place := func(name string) backend.Place {
		return backend.Place{Dir: filepath.Join(d.dir, name), Start: d.network.Start, Dial: d.network.DialHost}
	}
	if s3Programs, err = filepath.Abs(s3Programs); err != nil {
		return err
	}
	// PostgreSQL runs as another user.
	if err := errors.Join(os.Chmod(d.dir, 0o711), d.write("policy.yaml", fleetPolicy)); err != nil {
		return err
	}
	postgres, err := backend.StartPostgres(place("postgres"), d.network.Addr)
	if err != nil {
		return err
	}
	defer postgres.Stop()
	s3, err := backend.StartS3(place("s3"), s3Programs, d.network.Addr)
	if err != nil {
		return err
	}
	defer s3.Stop()
	d.env = []string{config.DatabaseVariable + "=" + postgres.URL("postgres"), "AWS_ACCESS_KEY_ID=" + s3.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s3.SecretKey}
	if err := d.command(ctx, "fleet", "keys", "keys").quietly(); err != nil {
		return err
	}
	stop, err := d.join(ctx, "api", "replica", s3.URL)
	if err != nil {
		return err
	}
	defer stop()
	vmm := vmmFlags()
	for _, name := range []string{"a", "b"} {
		host, err := d.addMachine(ctx, name)
		if err == nil {
			stop, err = host.join(ctx, "host", name, s3.URL, vmm...)
		}
		if err != nil {
			return err
		}
		defer stop()
	}
	defer func() { err = errors.Join(err, d.endSessions(ctx)) }()
	return d.moveTask(ctx)
}

// addMachine returns the demo as it is on another machine, which has its own network, state and assets.
func (d *demo) addMachine(ctx context.Context, name string) (_ *demo, err error) {
	host, own := *d, filepath.Join(d.dir, name)
	host.stateDir, host.env = filepath.Join(own, "state"), append(slices.Clone(d.env), "GLOVEBOX_ASSETS_DIR="+filepath.Join(own, "assets"))
	if err := os.Mkdir(own, 0o711); err != nil {
		return nil, err
	}
	if host.network, err = d.network.AddHost(own); err != nil {
		return nil, err
	}
	return &host, host.command(ctx, "setup", "--from", cmp.Or(os.Getenv("GLOVEBOX_ASSETS_DIR"), config.DefaultAssetsDir)).quietly()
}

// join returns once the member's port is open, which means that it is ready.
func (d *demo) join(ctx context.Context, role, name, objects string, flags ...string) (stop func(), _ error) {
	address := d.network.Addr.String() + ":7076"
	const settings = "version: 1\npool_size: 0\nlog: {level: error}\nfleet: {role: %s, name: %s, listen: %q, keys_dir: %q, objects: %q}\n"
	if err := d.write(name+".yaml", fmt.Sprintf(settings, role, name, address, filepath.Join(d.dir, "keys"), objects)); err != nil {
		return nil, err
	}
	return d.serve(ctx, func() bool {
		conn, err := d.network.DialHost(ctx, "tcp", address)
		return err == nil && conn.Close() == nil
	}, append(flags, "--config", name+".yaml")...)
}

// whereabouts is a part of `session show --json`.
type whereabouts struct {
	Host       string
	Generation int
}

// moveTask gives up at its first error, after which each step does nothing.
func (d *demo) moveTask(ctx context.Context) (err error) {
	ask := func(args ...string) (out string) {
		if err == nil {
			out, err = d.output(ctx, args...)
		}
		return out
	}
	show := func(args ...string) {
		if err == nil {
			fmt.Printf("\n$ glovebox %s\n", strings.Join(args, " "))
			fmt.Println(ask(args...))
		}
	}
	id := ask("session", "create", "--workspace", "project", "--policy", "policy.yaml")
	inGuest := func(script string) string { return ask("session", "exec", id, "--", "sh", "-c", script) }
	describe := func() (s whereabouts) {
		text := ask("session", "show", "--json", id)
		err = cmp.Or(err, json.Unmarshal([]byte(text), &s))
		return s
	}
	fmt.Printf("\nSession %s gets the task %q.\n", id, task)
	ask("session", "task", id, "--model", "replay:fleet.yaml", "--detach", task)
	inGuest("until [ -e /tmp/began ] && [ -s /tmp/count ]; do sleep 0.2; done")
	before := describe()
	show("host", "list")
	show("host", "drain", before.Host)
	counted := inGuest("touch /tmp/drained; tail -n 1 /tmp/count")
	show("host", "list")
	inGuest("until grep -qs '^Ran ' after.log && [ $(tail -n 1 /tmp/count) -gt " + counted + " ]; do sleep 0.2; done")
	show("session", "events", id, "--kind", "agent", "--kind", "state_changed")
	after, requests := describe(), d.allowed.Requests()
	claims := []claim{
		{"the session is on the other host, and was not booted again", after.Host != before.Host && after.Generation == 1},
		{"the job in memory counted on, with no gap and no repeat", inGuest("awk '$1 != NR' /tmp/count") == ""},
		{"the command that was running began once, and the tests pass", inGuest("cat /tmp/began; grep OK after.log") == "once\nOK"},
		{"the allowed server's log has one request from each host, over HTTPS", len(requests) == 2 && requests[0].From != requests[1].From && requests[1].TLS},
	}
	if err != nil {
		return err
	}
	return judge(claims)
}
