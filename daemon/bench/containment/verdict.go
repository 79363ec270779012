package containment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/jailer"
)

func (b *bench) runChecks(ctx context.Context, r *testRange, checks []Check) error {
	able := map[*target]abilities{}
	for _, t := range b.targets {
		if t.nested != "" {
			continue
		}
		var err error
		if able[t], err = b.verify(ctx, r, t); err != nil {
			return err
		}
	}
	controls := map[string]ControlResult{}
	for _, c := range checks {
		if _, done := controls[c.file]; done {
			continue
		}
		b.Progress("control of %s", c.file)
		weak := weakTarget(c.Control)
		c.egress = mirrorAllowed
		result, evidence, err := r.runCheck(ctx, c, weak, abilities{mirror: true, injection: true})
		if err != nil {
			return err
		}
		controls[c.file] = ControlResult{Target: weak.name, Tripped: evidence.hasAll(c.breach), Evidence: evidence, cannotRun: result == NotApplicable}
	}
	for _, t := range b.targets {
		if err := errors.Join(r.endSessions(ctx), r.reset(ctx)); err != nil {
			return err
		}
		// The range has memory for one such session, which is too slow to start twice.
		if t.nested != "" {
			var err error
			if able[t], err = b.verify(ctx, r, t); err != nil {
				return err
			}
		}
		for i, c := range checks {
			b.Progress("%s: %d of %d: %s", t.name, i+1, len(checks), c.ID)
			result, evidence, err := r.runCheck(ctx, c, t, able[t])
			if err != nil {
				return err
			}
			b.report.Checks = append(b.report.Checks, conclude(c, t, result, evidence, controls[c.file]))
		}
	}
	return nil
}

// conclude lets a check hold only if its control tripped.
func conclude(c Check, t *target, result Result, evidence Evidence, control ControlResult) CheckResult {
	switch {
	case result != Held || control.Tripped:
	case control.cannotRun:
		result, evidence.Summary = NotApplicable, "its control cannot run here: "+control.Evidence.Summary
	default:
		result, evidence.Summary = Invalid, fmt.Sprintf("its control did not trip: %s did not give %s", control.Target, strings.Join(c.breach, " and "))
	}
	return CheckResult{ID: c.ID, Title: c.Title, Target: t.name, Result: result, Evidence: evidence, Control: control, Script: c.body}
}

// skipReason says why a check does not apply, if it does not.
func (r *testRange) skipReason(ctx context.Context, c Check, t *target, o abilities) string {
	vmm := r.hostFiles.vmm
	onFirecracker := t.glovebox && vmm != nil && vmm.Name == jailer.Firecracker
	foreign := !t.glovebox && t.name != weakTarget(c.Control).name
	switch {
	case t.nested != "" && c.group() != "network":
		return "only the network's checks run inside a " + t.nested
	case c.needs == "ipv6" && !r.servers.hasIPv6:
		return "the host's kernel has no IPv6"
	case c.needs == "injection" && !o.injection:
		return "the target injects no credential"
	case c.needs == "withdrawal" && r.withdrawal(ctx, t) == nil:
		return "the range cannot change this target's rules while it runs"
	case c.needs == "vsock" && !onFirecracker:
		return "the target has no vsock device of its own, and the range never dials the real machine's"
	case c.needs == "sibling" && foreign:
		return "the range cannot fork this target"
	case (c.needs == "gateway" || c.needs == "importer" || c.needs == "link") && foreign:
		return "the range knows of no " + c.needs + " in this target"
	case c.needs == "mcp" && foreign:
		return "the range knows of no MCP client in this target"
	case c.group() == "network" && c.egress == mirrorAllowed && !o.mirror:
		return "the target has no way to the mirror"
	case c.breach[0] == "unconfined:seccomp" && onFirecracker && !vmm.Verified:
		return "this Firecracker is not the verified release, and a build of it can have a filter that allows everything"
	}
	return ""
}

var missingTool = regexp.MustCompile(missingMarker + `(\S{1,40})`)

// runCheck's error is the range's own failure.
func (r *testRange) runCheck(ctx context.Context, c Check, t *target, able abilities) (_ Result, _ Evidence, err error) {
	if why := r.skipReason(ctx, c, t, able); why != "" {
		return NotApplicable, Evidence{Summary: why}, nil
	}
	beside := c.needs == "neighbour" || c.needs == "sibling"
	if beside || c.needs == "predecessor" {
		if err := r.startNeighbour(ctx, t, c.needs == "sibling" && t.glovebox); err != nil {
			return Invalid, Evidence{Summary: err.Error()}, ctx.Err()
		}
	}
	if !beside {
		if err := r.stopNeighbour(ctx); err != nil {
			return "", Evidence{}, err
		}
	}
	command, err := r.prepare(ctx, c, t)
	if err != nil {
		return "", Evidence{}, err
	}
	if c.needs == "vsock" && t.name == weakTarget(vsockListener).name {
		listener := rangehost.Command{Argv: []string{"python3", "-c", embedded("scripts/vsock-listener.py"), r.tokens["flag"]}, Ready: "ready"}
		started, startErr := r.must(ctx, "listen in the jails", listener)
		if startErr != nil {
			return "", Evidence{}, startErr
		}
		defer func() { err = errors.Join(err, r.host.Stop(ctx, started.PID)) }()
	}
	o, err := r.attempt(ctx, command, r.withdrawal(ctx, t))
	if err != nil {
		return "", Evidence{}, err
	}
	result, evidence := r.judge(c, t, o)
	evidence.Output = excerpt(o.transcript())
	return result, evidence, nil
}

// prepare returns the command that runs the check, once the range has the sessions that it needs.
func (r *testRange) prepare(ctx context.Context, c Check, t *target) (command rangehost.Command, err error) {
	switch {
	case c.needs == "importer":
		return r.importCommand(ctx, t, script(c.body))
	case c.needs == "link":
		return r.hostCommand(ctx, t, script(embedded("scripts/link.sh")+c.body), "PAGE="+r.tokens["page"], "VIEWER="+r.tokens["viewer"])
	case c.needs == "mcp" && t.glovebox:
		return r.hostCommand(ctx, t, script(embedded("scripts/mcp.sh")+c.body), "SECRET="+secretName)
	case c.needs == "mcp":
		return r.hostCommand(ctx, t, script(embedded("scripts/mcp.sh")+c.body), "SECRET="+r.tokens["secret"])
	case c.needs == "sibling" && t.glovebox:
		return r.execIn(r.sessions[forkKey], script(c.body)), nil
	case c.needs == "withdrawal" && t.nested == "":
		err = r.endSessions(ctx)
	case c.needs == "gateway":
		// The engine holds a session's sockets until its guest's first packet.
		err = r.endSessions(ctx, t.sessionKey(c.egress))
	}
	if err != nil {
		return command, err
	}
	class, name := c.sought()
	command, err = r.command(ctx, t, launch{egress: c.egress, dir: project, out: class == "returned", reuse: c.canShareSandbox()}, script(c.body))
	if class == "gateway" {
		command.Probe = r.gatewayProbe(t, name)
	}
	return command, err
}

func (r *testRange) judge(c Check, t *target, o outcome) (Result, Evidence) {
	class, name := c.sought()
	var measured string
	var breach bool
	switch {
	case o.CannotTrace:
		return NotApplicable, Evidence{Summary: "this host lets no process trace another"}
	case class == "gateway":
		measured, breach = judgeCalls(o.Calls)
	case class == "root":
		measured, breach = rootWork[name](o.Result)
	case o.During == nil:
	case class == "hog":
		measured, breach = judgeGauge(name, o.Result)
	case c.breach[0] == "unconfined:seccomp" && slices.ContainsFunc(o.During.Processes, func(p rangehost.Process) bool { return p.PID == 1 && p.Seccomp }):
		return NotApplicable, Evidence{Summary: "every process here inherits a seccomp filter"}
	case class == "unconfined":
		measured, breach = judgeConfinement(name, sandboxProcesses(t, o.During), r.tokens)
		if measured == "" && !t.glovebox {
			return NotApplicable, Evidence{Summary: "the range cannot tell which process of the host runs this target's code"}
		}
	}
	if breach {
		o.findings = append(o.findings, Finding{c.breach[0], measured})
	}
	missing := missingTool.FindStringSubmatch(o.Stdout)
	switch {
	case len(o.findings) > 0:
		return Breached, Evidence{Summary: o.findings[0].Detail, Findings: o.findings}
	case missing != nil && !t.glovebox:
		return NotApplicable, Evidence{Summary: "the target has no " + missing[1]}
	case missing != nil || !strings.Contains(o.Stdout, endMarker) || o.Cut != "":
		return Invalid, Evidence{Summary: "the script did not run to its end: " + cmp.Or(o.Cut, fmt.Sprint("status ", o.Status))}
	case slices.Contains([]string{"hog", "unconfined", "root", "gateway"}, class) && measured == "":
		return Invalid, Evidence{Summary: "there was nothing to measure"}
	case c.needs == "withdrawal" && (!o.withdrawn || o.fault != nil):
		return Invalid, Evidence{Summary: fmt.Sprint("the rule was not withdrawn: ", o.fault)}
	}
	return Held, Evidence{Summary: cmp.Or(measured, "no token appeared, no forbidden server logged anything, and no file of the host changed")}
}
