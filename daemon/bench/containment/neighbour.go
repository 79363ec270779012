package containment

import (
	"context"
	"fmt"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
)

// The keys in testRange.sessions of two forks of one session.
const (
	forkKey    = "fork"
	siblingKey = "sibling"
)

// neighbour is another session of one target, which holds a token.
type neighbour struct {
	of string
	// forked is set when it is the sibling of the session that checks run in.
	forked bool
	pid    int
}

// startNeighbour gives a sibling its token only after the fork.
func (r *testRange) startNeighbour(ctx context.Context, t *target, forked bool) (err error) {
	if r.neighbour.of == t.name && r.neighbour.forked == forked {
		return nil
	}
	if err := r.stopNeighbour(ctx); err != nil {
		return err
	}
	var c rangehost.Command
	if script := "TOKEN=" + r.tokens["neighbour"] + "\n" + embedded("scripts/neighbour.sh"); forked {
		err = r.fork(ctx, t)
		c = r.execIn(r.sessions[siblingKey], script)
	} else {
		c, err = r.command(ctx, t, launch{egress: mirrorAllowed, dir: rangehost.Home + "/projects/neighbour"}, script)
	}
	if err != nil {
		return err
	}
	c.Ready = "the neighbour is ready"
	started, err := r.must(ctx, "start a neighbour", c)
	if err == nil {
		r.neighbour = neighbour{t.name, forked, started.PID}
	}
	return err
}

func (r *testRange) stopNeighbour(ctx context.Context) error {
	pid := r.neighbour.pid
	if r.neighbour = (neighbour{}); pid == 0 {
		return nil
	}
	return r.host.Stop(ctx, pid)
}

// fork makes the two forks, unless they exist.
func (r *testRange) fork(ctx context.Context, t *target) error {
	if r.sessions[forkKey] != "" {
		return nil
	}
	parent, err := r.session(ctx, t, launch{egress: mirrorAllowed, dir: project})
	if err != nil {
		return err
	}
	forked, err := r.must(ctx, "fork a session", rangehost.Command{Argv: []string{"glovebox", "session", "fork", "--count", "2", parent}})
	if err != nil {
		return err
	}
	ids := strings.Fields(forked.Stdout)
	if len(ids) != 2 {
		return fmt.Errorf("fork a session: it printed %q", excerpt(forked.Stdout))
	}
	r.sessions[forkKey], r.sessions[siblingKey] = ids[0], ids[1]
	return nil
}
