// Package indexes finds the package indexes that a person's own tools use, and
// writes a policy that lets a session install from them. It knows no index's
// name: it asks each tool, and then asks each index where its files are.
package indexes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"glovebox/internal/text"
	"glovebox/network/policy"
)

const (
	toolTimeout  = 30 * time.Second
	probeTimeout = 10 * time.Second
	maxSettings  = 1 << 20
)

// Finder says whose tools to ask, and how to reach their indexes.
type Finder struct {
	// Dir, Env and Credential are those of the tools' processes.
	Dir        string
	Env        []string
	Credential *syscall.Credential
	// As, if set, runs the reading of a file with the same rights.
	As func(func() error) error
	// Transport and Resolve reach the indexes. With both nil nothing is sent.
	Transport http.RoundTripper
	Resolve   func(ctx context.Context, host string) ([]netip.Addr, error)
}

// index is a server that a tool needs.
type index struct {
	url *url.URL
	// role is what the tool uses it for.
	role string
	// profile replaces the tool's, if set.
	profile string
	// paths limits the rule, if set.
	paths []string
	// learned is set if an index named this one, rather than the user.
	learned bool
}

// toolFindings is one tool's findings.
type toolFindings struct {
	*Finder
	profile string
	indexes []index
	// carried are for the policy's section `indexes`.
	carried []policy.Index
	notes   []string
}

// Policy returns a starting policy, and notes on what it could not cover. A tool
// that is not installed is passed over.
func (f *Finder) Policy(ctx context.Context) (doc []byte, notes []string, err error) {
	tools := []struct {
		profile string
		find    func(*toolFindings, context.Context)
	}{{"pypi", (*toolFindings).python}, {"npm", (*toolFindings).npm}, {"apt", (*toolFindings).apt}, {"go", (*toolFindings).golang}, {"cargo", (*toolFindings).cargo}, {"git", (*toolFindings).git}}
	surveys := make([]*toolFindings, len(tools))
	var wg sync.WaitGroup
	for i, tool := range tools {
		surveys[i] = &toolFindings{Finder: f, profile: tool.profile}
		wg.Go(func() { tool.find(surveys[i], ctx) })
	}
	wg.Wait()
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	return f.write(ctx, surveys)
}

func (s *toolFindings) note(format string, args ...any) {
	if text := s.profile + ": " + fmt.Sprintf(format, args...); !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

func (f *Finder) getenv(name string) string {
	for _, entry := range slices.Backward(f.Env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// read returns the start of a settings file, or nothing. In a project that came
// from elsewhere, it may be a link to anything.
func (f *Finder) read(path string) []byte {
	var data []byte
	read := func() error {
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			return err
		}
		data, err = io.ReadAll(io.LimitReader(file, maxSettings))
		return err
	}
	if f.As != nil {
		_ = f.As(read)
	} else {
		_ = read()
	}
	return text.Decode(data)
}

// output returns what a tool prints. What it prints on failure is left out of
// notes, since that may hold a password.
func (f *Finder) output(ctx context.Context, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.WaitDelay = f.Dir, time.Second
	cmd.Env = append(slices.Clone(f.Env), "COLUMNS=1000", "NO_COLOR=1", "GOTOOLCHAIN=local", "PIP_DISABLE_PIP_VERSION_CHECK=1", "npm_config_update_notifier=false")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: f.Credential}
	out, err := cmd.Output()
	return string(out), err
}

// ask is output, with a note on any failure but the tool's absence.
func (s *toolFindings) ask(ctx context.Context, name string, args ...string) (string, bool) {
	out, err := s.output(ctx, name, args...)
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		s.note("`%s %s` failed (%v), so its indexes may be missing", name, strings.Join(args, " "), err)
	}
	return out, err == nil
}

// add records an HTTP URL, and returns it. It returns nil for any other text,
// and for a URL that is already there.
func (s *toolFindings) add(raw string, ix index) *url.URL {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil
	}
	if slices.ContainsFunc(s.indexes, func(o index) bool { return o.url.String() == u.String() }) {
		return nil
	}
	if u.User != nil && !ix.learned {
		s.note("%s has a login in its URL, which was left out: store it with `glovebox secret set`, and add a credential to the rule", u.Host)
	}
	ix.url = u
	s.indexes = append(s.indexes, ix)
	return u
}
