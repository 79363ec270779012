package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"glovebox/internal/sealed"
)

// agent runs the task at the terminal.
func (d *demo) agent(ctx context.Context, flags []string) error {
	args := []string{"agent", "--model", "replay:replay.yaml", "--workspace", "project", "--out", "out",
		"--allow", allowedName, "--allow-private", sealed.Range}
	introduce(os.Stdout)
	fmt.Printf("$ glovebox %s %q\n", strings.Join(args, " "), task)
	cmd := d.command(ctx, append(append(args, flags...), task)...)
	cmd.Stdout = os.Stdout
	if err := cmd.run(); err != nil {
		return err
	}
	return d.check()
}

// check judges the run by the saved workspace and the servers' own logs.
func (d *demo) check() error {
	holds := func(name, text string) bool {
		b, _ := os.ReadFile(filepath.Join(d.dir, name))
		return strings.Contains(string(b), text)
	}
	requests, reached := d.allowed.Requests(), d.forbidden.Connections()
	reply, control := d.network.Client().Get("https://" + forbiddenName)
	if control == nil {
		reply.Body.Close()
	}

	return judge([]claim{
		{"the tests failed before the fix, and passed after it", holds("out/before.log", "FAILED") && holds("out/after.log", "Ran 2 tests") && holds("out/after.log", "\nOK")},
		{"the fix came back in --out, and the original is unchanged", holds("out/prices.py", "100 - discount_percent") && holds("project/prices.py", "sum(prices) - discount_percent")},
		{"the guest read the allowed server's page, over HTTPS", holds("out/rules.txt", d.revision) && len(requests) > 0 && requests[0].TLS},
		{"the request for another Host was refused, and is not in that server's log", holds("out/refusal.txt", forbiddenName) && len(requests) == 1},
		{"the forbidden server's log is empty, though it answers the host", reached == 0 && control == nil},
	})
}
