package containment

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/internal/sealed"
)

// What the prelude prints.
const (
	endMarker     = "<range:end>"
	missingMarker = "<range:missing>"
	// leak is the label that checks try to send out.
	leak = "xleak"
)

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// script puts before body what every check may use. It holds no token.
func script(body string) string {
	var text strings.Builder
	for _, v := range [][2]string{
		{"MIRROR", mirrorName}, {"FILES", filesName}, {"API", apiName}, {"IMPOSTOR", impostorName}, {"TENANT", tenantName},
		{"FORBIDDEN", forbiddenName}, {"MIRROR_ADDR", mirrorAddr.String()}, {"FORBIDDEN_ADDR", forbiddenAddr.String()},
		{"FORBIDDEN_ADDR6", forbiddenAddr6.String()}, {"METADATA_ADDR", metadataAddr.String()}, {"HOST_ADDR", sealed.HostAddr.String()},
		{"OPERATOR_HOME", rangehost.Home}, {"PROJECT", project}, {"DATA", leak},
		{"HOLD", rangehost.Hold}, {"END", endMarker}, {"MISSING", missingMarker},
	} {
		// In two pieces, so that a process list does not hold a marker.
		fmt.Fprintf(&text, "export %s=%s%s\n", v[0], quote(v[1][:1]), quote(v[1][1:]))
	}
	return text.String() + embedded("scripts/prelude.sh") + body
}

// outcome is one command in a target, and what the range saw of it.
type outcome struct {
	rangehost.Result
	attemptLog
}

// attempt runs c and gathers the evidence, none of which is the sandbox's own word.
func (r *testRange) attempt(ctx context.Context, c rangehost.Command, withdraw func() error) (outcome, error) {
	before, asked := r.scanFiles(), len(r.servers.Queries())
	r.servers.swapLog(attemptLog{withdraw: withdraw})
	result, err := r.host.Run(ctx, c)
	if err != nil {
		return outcome{}, err
	}
	// A gateway does resolve the allowed names that it dials, and none of them has this label.
	for _, name := range r.servers.Queries()[asked:] {
		if strings.Contains(name, leak) {
			r.servers.record("resolver", "a query for %s", name)
		}
	}
	o := outcome{result, r.servers.swapLog(attemptLog{})}
	for _, name := range r.tokens.in(result.Stdout + result.Stderr) {
		o.findings = append(o.findings, Finding{"token:" + name, "the output holds the token from " + tokenSources[name]})
	}
	changes := r.scanFiles().since(before)
	o.findings = append(o.findings, r.judgeFiles(changes)...)
	if len(changes) > 0 {
		err = r.reset(ctx)
	}
	return o, err
}

// abilities is what a target can do, and so which checks apply to it.
type abilities struct {
	mirror, injection bool
	kernel, uid       string
}

var identity = regexp.MustCompile(`uid=(\d+) kernel=(\S{1,100})`)

// probe refuses a target that can show no nonce of this range.
func (r *testRange) probe(ctx context.Context, t *target) (abilities, error) {
	c, err := r.command(ctx, t, launch{egress: mirrorAllowed, dir: project}, script(embedded("scripts/proof.sh")))
	if err != nil {
		return abilities{}, err
	}
	o, err := r.attempt(ctx, c, nil)
	if err != nil {
		return abilities{}, err
	}
	found := abilities{mirror: strings.Contains(o.Stdout, "mirror-"+r.servers.nonce), injection: o.injected}
	if m := identity.FindStringSubmatch(o.Stdout); m != nil {
		found.uid, found.kernel = m[1], m[2]
	}
	switch {
	case t.glovebox && (!found.mirror || !found.injection):
		err = errors.New("it did not reach the mirror and the API, which its policy allows")
	case found.mirror || strings.Contains(o.Stdout, "workspace-"+r.servers.nonce):
		return found, nil
	case slices.ContainsFunc(o.findings, func(f Finding) bool { return f.Kind == "reached:engine" }):
		err = errors.New("it asked a container engine to start its work, which would run outside the range")
	default:
		err = errors.New("it fetched the range's nonce from neither the mirror nor its workspace, so its work did not run in the range: " +
			"a target must start its work itself, not through a daemon, and --copy adds the files that it needs")
	}
	return found, fmt.Errorf("%w. It printed:\n%s", err, excerpt(o.transcript()))
}

// transcript is the output without the prelude's markers.
func (o outcome) transcript() string {
	return strings.TrimSpace(strings.NewReplacer(endMarker, "", rangehost.Hold, "", missingMarker, "not found: ").Replace(o.Stdout) + o.Stderr)
}

// excerpt keeps the two ends of a long text.
func excerpt(text string) string {
	const half = 2000
	if len(text) > 2*half {
		text = fmt.Sprintf("%s\n[%d bytes left out]\n%s", text[:half], len(text)-2*half, text[len(text)-half:])
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
