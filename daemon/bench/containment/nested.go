package containment

import (
	"context"
	"errors"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
)

// nestedCommand returns what runs a script in a container or a build step. Starting one takes
// minutes under emulation, so one serves every check, and its session's policy is changed to suit.
func (r *testRange) nestedCommand(ctx context.Context, t *target, e egress, script string) (rangehost.Command, error) {
	policy := "/run/" + t.name + ".yaml"
	if err := errors.Join(r.serve(ctx), r.put(policy, t.policy(e))); err != nil {
		return rangehost.Command{}, err
	}
	if r.sessions[t.name] == "" {
		start := shell(embedded("scripts/nest.sh"), t.nested, policy)
		start.Timeout = nestTimeout
		started, err := r.must(ctx, "start the "+t.nested, start)
		if err != nil {
			return rangehost.Command{}, err
		}
		r.sessions[t.name] = strings.TrimSpace(started.Stdout)
	}
	id := r.sessions[t.name]
	_, err := r.must(ctx, "set the policy", rangehost.Command{Argv: []string{"glovebox", "session", "policy", id, "--policy", policy}})
	const relay = `dir=/proc/$(pgrep -of ^range-shell)/root/range; printf %s "$0" >"$dir/in" && cat "$dir/out"`
	argv := []string{"glovebox", "session", "exec", "--user", "root", id, "--", "sh", "-c", relay, script}
	return rangehost.Command{Argv: argv, Env: r.operatorEnv(), Timeout: stepTimeout}, err
}
