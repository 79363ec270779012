package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// git runs the host's git as the user. Its callers use only commands that apply
// no filter or text conversion; hooks, fsmonitor and fetching are off here.
type git struct {
	user     User
	gitDir   string
	workTree string
	// dir is the directory to run in.
	dir string
	env []string
}

// withoutSettings is the environment that hides the user's and the system's settings.
var withoutSettings = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "HOME=/dev/null", "XDG_CONFIG_HOME=/dev/null", "GIT_CONFIG_GLOBAL=/dev/null"}

func needGit(purpose string) error {
	if _, err := exec.LookPath("git"); err != nil {
		return fmt.Errorf("git is needed %s: install it with `apt-get install git`", purpose)
	}
	return nil
}

func (g git) run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	all := []string{"-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", "--git-dir=" + g.gitDir}
	if g.workTree != "" {
		all = append(all, "--work-tree="+g.workTree)
	}
	cmd := exec.CommandContext(ctx, "git", append(all, args...)...)
	cmd.Dir = "/"
	if g.dir != "" {
		cmd.Dir = g.dir
	}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + g.user.Home, "LC_ALL=C",
		"GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none"}
	for _, name := range []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"} {
		if value := os.Getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(cmd.Env, g.env...)
	// In its own process group, git is not ended by a Ctrl-C while work is saved.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: g.user.credential}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	// A thread inside User.Do has no right to set a child's ids; another has.
	done := make(chan error)
	go func() { done <- cmd.Run() }()
	if err := <-done; err != nil {
		return fmt.Errorf("git %s: %w: %.500s", args[0], errors.Join(ctx.Err(), err), scrubURLs(strings.TrimSpace(stderr.String())))
	}
	return nil
}

func (g git) output(ctx context.Context, stdin string, args ...string) (string, error) {
	var out strings.Builder
	err := g.run(ctx, strings.NewReader(stdin), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// newScratchGit makes an empty repository with no settings in a private
// directory, which the caller removes.
func newScratchGit(ctx context.Context, user User, options ...string) (git, error) {
	dir, err := os.MkdirTemp("", "glovebox-git-")
	if err != nil {
		return git{}, err
	}
	g := git{user: user, gitDir: dir, env: withoutSettings}
	if _, err := g.output(ctx, "", append([]string{"init", "--quiet", "--bare", "--template="}, options...)...); err != nil {
		os.RemoveAll(dir)
		return git{}, err
	}
	return g, nil
}

func splitNUL(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == 0 })
}
