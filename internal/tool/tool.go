// Package tool runs system programs.
package tool

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"glovebox/internal/text"
)

// SystemPath is PATH on a stock Debian.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

var packages = map[string]string{
	"dpkg-deb":   "dpkg",
	"mkfs.ext4":  "e2fsprogs",
	"cp":         "coreutils",
	"mkfs.xfs":   "xfsprogs",
	"xfs_growfs": "xfsprogs",
	"mksquashfs": "squashfs-tools",
	"mmdebstrap": "mmdebstrap",
}

// Look also tries the sbin directories, which PATH often lacks.
func Look(name string) (string, error) {
	path, err := exec.LookPath(name)
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if err != nil {
			path, err = exec.LookPath(filepath.Join(dir, name))
		}
	}
	return path, err
}

// Need reports every missing program in one error.
func Need(names ...string) error {
	var missing, needed []string
	for _, name := range names {
		if _, err := Look(name); err != nil {
			missing, needed = append(missing, name), append(needed, packages[name])
		}
	}
	if missing == nil {
		return nil
	}
	return fmt.Errorf("this host lacks %s: run `sudo apt-get install -y %s`", strings.Join(missing, ", "), strings.Join(needed, " "))
}

// Tool is a system program that sees none of our environment and dies with us.
type Tool struct {
	*exec.Cmd
	Log text.Tail
}

// New returns a Tool whose output goes to its Log.
func New(ctx context.Context, name string, args ...string) *Tool {
	path, err := Look(name)
	t := &Tool{Cmd: exec.CommandContext(ctx, path, args...)}
	if err != nil {
		t.Err = Need(name)
	}
	t.Env = []string{"PATH=" + SystemPath, "LC_ALL=C.UTF-8"}
	t.Stdout, t.Stderr = &t.Log, &t.Log
	// Its own group keeps Ctrl-C for us, so that an interruption is not a tool's failure.
	t.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return t
}

// Run's error holds the end of the Log.
func (t *Tool) Run() error {
	if t.Err != nil {
		return t.Err
	}
	// The parent-death signal follows the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := t.Cmd.Run()
	if err == nil {
		return nil
	}
	if strings.Contains(t.Log.String(), "No space left on device") {
		err = syscall.ENOSPC
	}
	return fmt.Errorf("%s: %w\n%s", filepath.Base(t.Path), err, t.Log.String())
}
