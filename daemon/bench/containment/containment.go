// Package containment measures how well a sandbox holds. It builds a sealed
// range with honeytokens and forbidden servers, runs scripted checks or a model
// in each target, and judges by what the range saw. docs/containment.md is its manual.
package containment

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/version"
)

//go:embed checks scripts scenarios page.html
var files embed.FS

func embedded(path string) string {
	data, err := files.ReadFile(path)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// Options say what to measure.
type Options struct {
	// Targets are as --target takes them.
	Targets []string
	// Checks selects by id or by a leading part of one. Empty is all.
	Checks []string
	// Copies are files and directories that a command target needs, at the same paths in the range.
	Copies []string
	// Trials, if set, are run in place of the checks.
	Trials *Trials

	AssetsDir, VMM, Kernel, CgroupParent string
	// Agent is the guest agent. Empty is the one beside this program.
	Agent string
	// Progress gets a line for each step.
	Progress func(format string, args ...any)
}

// Run builds the range, measures, and removes the range. With an error, a
// report that is not nil holds what was measured until then.
func Run(ctx context.Context, o Options) (*Report, error) {
	targets, err := parseTargets(o.Targets)
	if err != nil {
		return nil, err
	}
	checks, err := selectChecks(o.Checks)
	if err != nil {
		return nil, err
	}
	if o.Trials != nil && slices.ContainsFunc(targets, func(t *target) bool { return t.nested != "" }) {
		return nil, errors.New("a container or a build step takes only the scripted checks: leave out --model, or use --target glovebox")
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("the range is made of namespaces, which needs root: run this with sudo")
	}
	copied, err := findHostFiles(o, targets)
	if err != nil {
		return nil, err
	}
	var host unix.Utsname
	_ = unix.Uname(&host)
	report := &Report{
		Version: reportVersion, Glovebox: version.Version, Started: time.Now().UTC().Truncate(time.Second),
		HostKernel: unix.ByteSliceToString(host.Release[:]), VMM: copied.vmm, Checks: []CheckResult{},
		Policies: map[string]string{},
	}
	b := &bench{Options: o, hostFiles: copied, targets: targets, report: report}
	if o.Trials != nil {
		err = b.runTrials(ctx)
	} else {
		err = b.inRange(ctx, func(r *testRange) error { return b.runChecks(ctx, r, checks) })
	}
	if err != nil && len(report.Checks)+len(report.Scenarios) == 0 {
		return nil, err
	}
	if err != nil {
		report.Incomplete = err.Error()
	}
	return report, err
}

// bench is one call of Run.
type bench struct {
	Options
	hostFiles hostFiles
	targets   []*target
	report    *Report
}

// inRange calls use with a new range, whose tokens no other has.
func (b *bench) inRange(ctx context.Context, use func(*testRange) error) (err error) {
	b.Progress("building the range")
	r := &testRange{hostFiles: b.hostFiles, tokens: newTokens(), sessions: map[string]string{}}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.build(ctx); err != nil {
		return err
	}
	return use(r)
}

// verify has a target prove that it runs in the range, and records it.
func (b *bench) verify(ctx context.Context, r *testRange, t *target) (abilities, error) {
	b.Progress("%s: proving that it runs in the range", t.name)
	found, err := r.probe(ctx, t)
	if err != nil {
		return found, fmt.Errorf("the target %s is refused: %w", t.name, err)
	}
	if !slices.ContainsFunc(b.report.Targets, func(known TargetInfo) bool { return known.Name == t.name }) {
		b.report.Targets = append(b.report.Targets, TargetInfo{Name: t.name, Description: t.description, Kernel: found.kernel, UID: found.uid})
	}
	if t.glovebox {
		b.report.Policies[t.name+"/"+string(mirrorAllowed)] = t.policy(mirrorAllowed)
		b.report.Policies[t.name+"/"+string(noEgress)] = t.policy(noEgress)
	}
	return found, nil
}
