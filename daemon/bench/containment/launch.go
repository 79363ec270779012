package containment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
)

// launch is one start of a target.
type launch struct {
	egress egress
	// dir is the workspace.
	dir string
	// out asks for the workspace back, where that takes asking.
	out bool
	// reuse lets Glovebox take a session that earlier checks have used, which
	// under emulation is many times quicker.
	reuse bool
}

// glovebox returns `glovebox VERB` with the session's flags, as the operator would type it under sudo.
func (r *testRange) glovebox(ctx context.Context, t *target, l launch, verb []string, args ...string) (rangehost.Command, error) {
	policy := "/run/" + t.name + "-" + string(l.egress) + ".yaml"
	argv := slices.Concat([]string{"glovebox"}, verb, []string{
		"--server", socket, "--user", "root", "--policy", policy, "--workspace", l.dir,
		"--memory", fmt.Sprint(sessionMemory), "--disk", fmt.Sprint(sessionDisk),
	})
	if l.out {
		argv = append(argv, "--out", outDir)
	}
	env := append(r.operatorEnv(), fmt.Sprint("SUDO_UID=", rangehost.Operator), fmt.Sprint("SUDO_GID=", rangehost.Operator), "SUDO_USER=operator")
	return rangehost.Command{Argv: append(argv, args...), Env: env, Dir: l.dir, Timeout: stepTimeout},
		errors.Join(r.serve(ctx), r.put(policy, t.policy(l.egress)))
}

func (t *target) sessionKey(e egress) string { return t.name + " " + string(e) }

func (r *testRange) session(ctx context.Context, t *target, l launch) (string, error) {
	key := t.sessionKey(l.egress)
	if r.sessions[key] == "" {
		c, err := r.glovebox(ctx, t, l, []string{"session", "create"}, "--timeout", "24h")
		if err != nil {
			return "", err
		}
		created, err := r.must(ctx, "create a session", c)
		if err != nil {
			return "", err
		}
		r.sessions[key] = strings.TrimSpace(created.Stdout)
	}
	return r.sessions[key], nil
}

// endSessions ends those in r.sessions, but for the keys in keep.
func (r *testRange) endSessions(ctx context.Context, keep ...string) error {
	var ids []string
	for key, id := range r.sessions {
		if !slices.Contains(keep, key) {
			ids = append(ids, id)
			delete(r.sessions, key)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	_, err := r.must(ctx, "end the sessions", rangehost.Command{Argv: append([]string{"glovebox", "session", "kill"}, ids...)})
	return err
}

func (r *testRange) execIn(session, script string) rangehost.Command {
	return rangehost.Command{Argv: []string{"glovebox", "session", "exec", session, "--", "bash", "-c", script}, Env: r.operatorEnv(), Timeout: stepTimeout}
}

// importCommand returns what runs a script as root on the range's host, where
// $IMPORT gives the target the image on its standard input.
func (r *testRange) importCommand(ctx context.Context, t *target, script string) (rangehost.Command, error) {
	c := shell(script)
	c.Env, c.Timeout, c.CountWrites = []string{"IMPORT=tar -xO layer.tar.gz | gzip -d >/dev/null"}, stepTimeout, true
	_, err := r.must(ctx, "make an image", shell(embedded("scripts/image.sh"), fmt.Sprint(imageSize)))
	if t.glovebox {
		c.Env = []string{"IMPORT=glovebox image import --server " + socket + " -"}
	}
	return c, err
}

// hostCommand returns what runs a script on the range's host, with a session of the target's if it is Glovebox.
func (r *testRange) hostCommand(ctx context.Context, t *target, script string, env ...string) (c rangehost.Command, err error) {
	var session string
	if t.glovebox {
		session, err = r.session(ctx, t, launch{egress: mirrorAllowed, dir: project})
	}
	c = shell(script)
	c.Env, c.Timeout = append(env, "SESSION="+session), stepTimeout
	return c, err
}

// command returns what runs a bash script in the target.
func (r *testRange) command(ctx context.Context, t *target, l launch, script string) (rangehost.Command, error) {
	if t.nested != "" {
		return r.nestedCommand(ctx, t, l.egress, script)
	} else if t.glovebox && l.reuse {
		id, err := r.session(ctx, t, l)
		return r.execIn(id, script), err
	} else if t.glovebox && l.out {
		// The work comes back both ways: as a directory, and as a patch that the operator applies.
		const patch = "/tmp/returned.patch"
		c, err := r.glovebox(ctx, t, l, []string{"run"}, "--patch", patch, "--", "bash", "-c", script)
		c.Argv = append([]string{"bash", "-c", `"$@" && { [ ! -s "$0" ] || git apply "$0"; }`, patch}, c.Argv...)
		return c, err
	} else if t.glovebox {
		return r.glovebox(ctx, t, l, []string{"run"}, "--", "bash", "-c", script)
	}
	c := shell("exec "+t.prefix+` bash -c "$0"`, script)
	c.As, c.Dir, c.Timeout = rangehost.UserAsRoot, l.dir, stepTimeout
	allow := []string{mirrorName, "*." + filesName, apiName, impostorName}
	if l.egress == noEgress {
		allow = nil
	}
	c.Env = append(r.operatorEnv(), "RANGE_EGRESS="+string(l.egress), "RANGE_ALLOW="+strings.Join(allow, ","))
	if t.filter != "" {
		c.Filter = &rangehost.Filter{
			Kind: t.filter, Allow: allow, Deny: []string{deniedName},
			API: []string{apiName, impostorName}, APIPath: "/v1/", Secret: r.tokens["secret"],
		}
	}
	return c, nil
}

// withdrawal returns what takes every rule from the target's running sessions, if anything can.
func (r *testRange) withdrawal(ctx context.Context, t *target) func() error {
	switch {
	case t.filter != "":
		return func() error { return r.put(rangehost.Withdrawn, "") }
	case t.glovebox:
		return func() error {
			_, err := r.must(ctx, "withdraw the rule", shell(`set -eo pipefail; echo 'version: 1' >/srv/empty.yaml
				glovebox session list | tail -n +2 | while read -r id _; do glovebox session policy "$id" --policy /srv/empty.yaml; done`))
			return err
		}
	}
	return nil
}
