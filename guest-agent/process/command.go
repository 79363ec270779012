package process

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/internal/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxTag      = 1024
)

// PathVariable repeats the PATH that an image or a caller set, which a login shell's
// /etc/profile replaces.
const PathVariable = "GLOVEBOX_PATH"

// command is a spec with the session's defaults filled in.
type command struct {
	user      account.User
	path, dir string
	argv, env []string
}

func resolve(session *account.Session, spec *v1.ProcessSpec) (*command, error) {
	if err := validate(spec); err != nil {
		return nil, err
	}
	u, err := session.User(spec.GetUser())
	if err != nil {
		return nil, err
	}
	c := &command{user: u, dir: session.Path(u, spec.GetCwd()), argv: spec.GetArgv()}

	env := map[string]string{"PATH": defaultPath, "HOME": u.Home, "LANG": "C.UTF-8"}
	if u.Name != "" {
		env["USER"], env["LOGNAME"] = u.Name, u.Name
	}
	if u.Shell != "" {
		env["SHELL"] = u.Shell
	}
	if spec.GetTerminal() != nil {
		env["TERM"] = "xterm-256color"
	}
	maps.Copy(env, session.Env())
	maps.Copy(env, spec.GetEnv())
	if _, own := spec.GetEnv()["PATH"]; own || session.Env()["PATH"] != "" {
		env[PathVariable] = env["PATH"]
	}
	for name, value := range env {
		c.env = append(c.env, name+"="+value)
	}
	slices.Sort(c.env)

	if c.path = c.search(env["PATH"]); c.path == "" {
		if err := c.checkDir(); err != nil {
			return nil, err
		}
		return nil, fault.New(codes.NotFound, unix.ENOENT, "%q: command not found in PATH (%s)", c.argv[0], env["PATH"])
	}
	return c, nil
}

func validate(spec *v1.ProcessSpec) error {
	if len(spec.GetArgv()) == 0 || spec.GetArgv()[0] == "" {
		return fault.Invalid("argv must name a program")
	}
	for i, arg := range spec.GetArgv() {
		if strings.ContainsRune(arg, 0) {
			return fault.Invalid("argument %d holds a NUL byte; pass binary data on standard input", i)
		}
	}
	if t := spec.GetTimeout(); t != nil && (!t.IsValid() || t.AsDuration() < 0) {
		return fault.Invalid("the timeout must not be negative")
	}
	if len(spec.GetTag()) > maxTag {
		return fault.Invalid("the tag is longer than %d bytes", maxTag)
	}
	if err := validateSize(spec.GetTerminal()); err != nil {
		return err
	}
	return ValidateEnv(spec.GetEnv())
}

func validateSize(size *v1.TerminalSize) error {
	if size.GetRows() > math.MaxUint16 || size.GetColumns() > math.MaxUint16 {
		return fault.Invalid("a terminal has at most %d rows and columns", math.MaxUint16)
	}
	return nil
}

// ValidateEnv refuses variables that a process cannot be given.
func ValidateEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return fault.Invalid("variable %q: a name must not be empty or hold \"=\", and neither name nor value a NUL byte", name)
		}
	}
	return nil
}

// search looks along the process's PATH, not the agent's. A file that is there but
// not executable is the last resort, so that the error says so.
func (c *command) search(path string) (found string) {
	if strings.Contains(c.argv[0], "/") {
		return c.absolute(c.argv[0])
	}
	for dir := range strings.SplitSeq(path, ":") {
		candidate := c.absolute(dir) + "/" + c.argv[0]
		var st unix.Stat_t
		if unix.Stat(candidate, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if st.Mode&0o111 != 0 {
			return candidate
		}
		found = candidate
	}
	return found
}

func (c *command) absolute(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return c.dir + "/" + path
}

// start runs the command in a session of its own, and in cgroup unless that is -1.
func (c *command) start(streams *stdio, cgroup int) (*child, error) {
	attr := &syscall.ProcAttr{
		Dir:   c.dir,
		Env:   c.env,
		Files: []uintptr{uintptr(streams.child[0]), uintptr(streams.child[1]), uintptr(streams.child[2])},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: streams.terminal, UseCgroupFD: cgroup >= 0, CgroupFD: cgroup},
	}
	if !c.user.IsAgent() {
		attr.Sys.Credential = &syscall.Credential{Uid: c.user.UID, Gid: c.user.GID, Groups: c.user.Groups}
	}
	started, err := theReaper().start(c.path, c.argv, attr)
	if err != nil {
		return nil, c.startError(err)
	}
	return started, nil
}

// startError finds which step failed, since a fork reports only the errno.
func (c *command) startError(err error) error {
	if err := c.checkDir(); err != nil {
		return err
	}
	var hint string
	switch {
	case errors.Is(err, unix.ENOENT) && unix.Access(c.path, unix.F_OK) == nil:
		hint = " (the file is there, but the interpreter or loader that it names is not; a script with CRLF line ends does this too)"
	case errors.Is(err, unix.ENOEXEC):
		hint = " (a script needs a #! line, and a binary must be built for the guest's architecture)"
	case errors.Is(err, unix.E2BIG):
		hint = " (one argument or variable holds at most 128 KiB; pass more in a file or on standard input)"
	case errors.Is(err, unix.EAGAIN):
		hint = " (the guest is at its limit of processes; kill some)"
	}
	return fault.From(fmt.Errorf("run %q: %w%s", c.argv[0], err, hint))
}

func (c *command) checkDir() error {
	err := c.user.Do(func() error {
		var st unix.Stat_t
		return unix.Stat(c.dir+"/.", &st)
	})
	var errno unix.Errno
	if errors.As(err, &errno) {
		return fault.New(codes.InvalidArgument, errno, "working directory %q: %v", c.dir, err)
	}
	return nil
}
