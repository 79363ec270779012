// Package importer converts each image in a process of its own. That process has
// its own uid, no network, and sees only the system's programs and one scratch
// folder. Nothing that it says or writes is trusted.
//
// A program that imports this package may be started again as an importer. That
// copy never reaches main.
package importer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/images/internal/failure"
	"glovebox/images/internal/tool"
	"glovebox/images/oci"
	"glovebox/internal/text"
	"glovebox/jailer"
)

const (
	processName = "glovebox-importer"
	// maxMessageBytes leaves room for an image's settings, however JSON escapes them.
	maxMessageBytes = 512 << 10
	maxTextBytes    = 4 << 10
)

// Request is one image to convert.
type Request struct {
	oci.Job
	// Input is read unless the job has a Remote.
	Input io.Reader
	// CheckAddress, if not nil, judges each address just before it is dialled:
	// the registry's, a token server's and a redirect's. The host's proxy is
	// then not used, since it would dial unchecked.
	CheckAddress func(netip.Addr) error
	// Progress is as in oci.Options.
	Progress func(oci.Progress)
}

// order is the one message to the importer.
type order struct {
	oci.Job
	UID int
	// Dir is the scratch folder, and Mksquashfs that program, as the host names them.
	Dir, Mksquashfs string
}

// report is a line from the importer. The last has Image or Error.
type report struct {
	Progress *oci.Progress
	Image    *oci.Image
	Error    string
	// Kind is the error's index in kinds, or -1.
	Kind int
}

var kinds = []error{syscall.ENOSPC, syscall.EDQUOT, failure.ErrTooLarge, failure.ErrInvalid, failure.ErrNotFound, failure.ErrRegistry, fs.ErrPermission}

// Run returns the squashfs that it made in work, a folder that only root can enter.
func Run(ctx context.Context, work string, r Request) (root string, image oci.Image, err error) {
	o := order{Job: r.Job, Dir: filepath.Join(work, "importer")}
	if o.Mksquashfs, err = tool.Look("mksquashfs"); err != nil {
		return "", image, tool.Need("mksquashfs")
	}
	input, err := os.Create(filepath.Join(work, "input"))
	if err != nil {
		return "", image, err
	}
	defer input.Close()
	if r.Remote == nil {
		if err := oci.SaveInput(ctx, input, r.Input, oci.Options{Job: r.Job, Progress: r.Progress}); err != nil {
			return "", image, err
		}
	}
	var releaseUID func()
	if o.UID, releaseUID, err = jailer.AllocateUID(); err != nil {
		return "", image, err
	}
	defer releaseUID()
	if err := errors.Join(os.Mkdir(o.Dir, 0o700), os.Chown(o.Dir, o.UID, o.UID)); err != nil {
		return "", image, err
	}
	if r.Remote != nil {
		stop, err := serveDials(ctx, o, r.CheckAddress)
		if err != nil {
			return "", image, err
		}
		defer stop()
	}
	if image, err = r.run(ctx, o, input); err != nil {
		return "", image, err
	}
	// The importer is gone, with all that it started, so what is checked here stays true.
	root = filepath.Join(o.Dir, oci.RootName)
	if info, err := os.Lstat(root); err != nil || !info.Mode().IsRegular() {
		return "", image, errors.New("the importer made no root")
	}
	return root, image, os.Chown(root, 0, 0)
}

func (r Request) run(ctx context.Context, o order, input *os.File) (image oci.Image, err error) {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env, cmd.ExtraFiles = []string{processName}, r.environment(), []*os.File{input}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
	var log tool.Tail
	cmd.Stderr = &log
	orders, inErr := cmd.StdinPipe()
	reports, err := cmd.StdoutPipe()
	if err = errors.Join(inErr, err); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return image, fmt.Errorf("start the importer, which needs root: %w", err)
	}
	_ = json.NewEncoder(orders).Encode(o) // an importer that is gone sends no report
	last, done := r.follow(reports)
	_ = cmd.Process.Kill()
	status := cmd.Wait()
	switch {
	case !done:
		return image, fmt.Errorf("the importer ended early: %w: %s", status, log.String())
	case last.Image != nil:
		last.Image.Origin = text.Clip(last.Image.Origin, maxTextBytes)
		return *last.Image, nil
	case last.Kind >= 0 && last.Kind < len(kinds):
		return image, failure.New(kinds[last.Kind], "%s", text.Clip(last.Error, maxTextBytes))
	}
	return image, errors.New(text.Clip(last.Error, maxTextBytes))
}

// follow passes on progress, and returns the last report.
func (r Request) follow(reports io.Reader) (last report, done bool) {
	lines := bufio.NewScanner(reports)
	lines.Buffer(nil, maxMessageBytes)
	for lines.Scan() {
		var next report
		if json.Unmarshal(lines.Bytes(), &next) != nil {
			break
		}
		if next.Progress == nil {
			return next, true
		}
		if next.Progress.Step = text.Clip(next.Progress.Step, maxTextBytes); r.Progress != nil {
			r.Progress(*next.Progress)
		}
	}
	return report{}, false
}

// environment has only what a pull needs.
func (r Request) environment() []string {
	names := []string{"SSL_CERT_FILE", "SSL_CERT_DIR"}
	if r.Remote != nil && r.CheckAddress == nil {
		names = append(names, "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
	}
	env := []string{"PATH=" + programDir}
	for _, name := range names {
		env = append(env, name+"="+os.Getenv(name))
	}
	return env
}
