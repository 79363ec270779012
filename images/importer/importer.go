// Package importer converts each image in a worker, which sees only the system's
// programs and one scratch directory. Nothing that it says or writes is trusted.
package importer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/images/internal/failure"
	"glovebox/images/oci"
	"glovebox/internal/text"
	"glovebox/internal/tool"
	"glovebox/jailer"
	"glovebox/jailer/worker"
)

const (
	processName = "glovebox-importer"
	// maxMessageBytes leaves room for an image's settings, however JSON escapes them.
	maxMessageBytes = 1 << 20
	maxTextBytes    = 4 << 10
)

// Paths inside the importer's root.
const (
	scratchDir = "/scratch"
	programDir = "/programs"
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

// report is a line from the importer. The last has Image or Error.
type report struct {
	Progress *oci.Progress
	Image    *oci.Image
	Error    string
	// Kind is the error's index in kinds, or -1.
	Kind int
}

var kinds = []error{syscall.ENOSPC, syscall.EDQUOT, failure.ErrTooLarge, failure.ErrInvalid, failure.ErrNotFound, failure.ErrRegistry, fs.ErrPermission}

// Run returns the squashfs that it made in work, a directory that only root can enter.
func Run(ctx context.Context, work string, r Request) (root string, image oci.Image, err error) {
	mksquashfs, err := tool.Look("mksquashfs")
	if err != nil {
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
	uid, releaseUID, err := jailer.AllocateUID()
	if err != nil {
		return "", image, err
	}
	defer releaseUID()
	scratch := filepath.Join(work, "importer")
	if err := errors.Join(os.Mkdir(scratch, 0o700), os.Chown(scratch, uid, uid)); err != nil {
		return "", image, err
	}
	if r.Remote != nil {
		stop, err := serveDials(ctx, scratch, uid, r.CheckAddress)
		if err != nil {
			return "", image, err
		}
		defer stop()
	}
	command := worker.Command{Name: processName, UID: uid, Mounts: mounts(scratch, mksquashfs), Env: r.environment(), Files: []*os.File{input}}
	if image, err = r.run(ctx, command); err != nil {
		return "", image, err
	}
	// The importer is gone, with all that it started, so what is checked here stays true.
	root = filepath.Join(scratch, oci.RootName)
	if info, err := os.Lstat(root); err != nil || !info.Mode().IsRegular() {
		return "", image, errors.New("the importer made no root")
	}
	return root, image, os.Chown(root, 0, 0)
}

func mounts(scratch, mksquashfs string) []worker.Mount {
	const readOnly = unix.MS_NODEV | unix.MS_RDONLY
	all := []worker.Mount{
		{From: scratch, To: scratchDir, Flags: unix.MS_NODEV | unix.MS_NOEXEC},
		{From: mksquashfs, To: programDir + "/mksquashfs", Flags: readOnly},
		{From: os.DevNull, To: os.DevNull},
	}
	for _, libraries := range []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"} {
		if _, err := os.Stat(libraries); err == nil {
			all = append(all, worker.Mount{From: libraries, To: libraries, Flags: readOnly})
		}
	}
	return all
}

func (r Request) run(ctx context.Context, command worker.Command) (image oci.Image, err error) {
	var last report
	err = worker.Run(ctx, command, func(in io.Writer, out *bufio.Reader) (err error) {
		_ = json.NewEncoder(in).Encode(r.Job) // an importer that is gone sends no report
		last, err = r.follow(out)
		return err
	})
	switch {
	case err != nil:
		return image, err
	case last.Image != nil:
		last.Image.Origin = text.Clip(last.Image.Origin, maxTextBytes)
		return *last.Image, nil
	case last.Kind >= 0 && last.Kind < len(kinds):
		return image, failure.New(kinds[last.Kind], "%s", text.Clip(last.Error, maxTextBytes))
	}
	return image, errors.New(text.Clip(last.Error, maxTextBytes))
}

// follow passes on progress, and returns the last report.
func (r Request) follow(reports io.Reader) (last report, err error) {
	lines := bufio.NewScanner(reports)
	lines.Buffer(nil, maxMessageBytes)
	for lines.Scan() {
		var next report
		if json.Unmarshal(lines.Bytes(), &next) != nil {
			break
		}
		if next.Progress == nil {
			return next, nil
		}
		if next.Progress.Step = text.Clip(next.Progress.Step, maxTextBytes); r.Progress != nil {
			r.Progress(*next.Progress)
		}
	}
	return report{}, worker.ErrCutShort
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
