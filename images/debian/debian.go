// Package debian builds the stock images, and gets the guest kernel, from Debian's
// signed packages.
package debian

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"glovebox/images/internal/squashfs"
	"glovebox/internal/tool"
)

const (
	suite        = "trixie"
	basePackages = "ca-certificates,curl,git,iproute2,mount,netbase,openssh-client,passwd,patch,procps,python-is-python3,python3,python3-pip,python3-venv,sudo,xz-utils"
)

//go:embed hooks.sh
var hooks []byte

//go:embed interpreter/*.py
var interpreter embed.FS

// System describes one root.
type System struct {
	Name string
	// Packages are installed beside those that every root has.
	Packages []string
	// WithKernel downloads the kernel's package too.
	WithKernel bool
}

// Build returns the system's root and the kernel's package, as files in work.
// mirrors replace mmdebstrap's default, and say gets a line for each step.
func Build(ctx context.Context, work string, system System, mirrors []string, say func(format string, args ...any)) (root, kernelDeb string, err error) {
	b := bootstrap{work, mirrors, say}
	if err := b.prepare(ctx); err != nil {
		return "", "", err
	}
	if err := b.keyring(ctx, hostKeyring); err != nil {
		return "", "", err
	}
	say("Building the %s image from Debian 13; this takes a few minutes", system.Name)
	root = filepath.Join(work, "root.squashfs")
	return root, filepath.Join(work, "kernel.deb"), b.build(ctx, system, root)
}

// Minimal writes a root as tar, with only these packages beside the essential ones.
func Minimal(ctx context.Context, work string, packages, mirrors []string, out io.Writer) error {
	b := bootstrap{work, mirrors, func(string, ...any) {}}
	if err := b.prepare(ctx); err != nil {
		return err
	}
	if err := b.keyring(ctx, hostKeyring); err != nil {
		return err
	}
	return b.run(ctx, out, append(slim("essential", packages), hook("customize", "forget-host"))...)
}

// slim asks for packages without their manuals and translations.
func slim(variant string, packages []string) []string {
	return []string{
		"--variant=" + variant, "--include=" + strings.Join(packages, ","),
		"--dpkgopt=force-unsafe-io",
		"--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-include=/usr/share/man/man[1-9]",
		"--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-include=/usr/share/doc/*/copyright",
		hook("setup", "sources"),
	}
}

// bootstrap runs mmdebstrap in a work directory.
type bootstrap struct {
	work    string
	mirrors []string
	say     func(format string, args ...any)
}

// prepare writes what every run needs. The host's proxy and clock settings for
// apt apply to the downloads; the hooks take them out of the image.
func (b bootstrap) prepare(ctx context.Context) error {
	var options bytes.Buffer
	dump := tool.New(ctx, "apt-config", "dump", "--no-empty",
		"Acquire::http::Proxy", "Acquire::https::Proxy", "Acquire::Check-Valid-Until", "Acquire::Check-Date")
	dump.Stdout = &options
	if err := dump.Run(); err != nil {
		return err
	}
	// apt's own user cannot enter the work directory.
	options.WriteString("APT::Sandbox::User \"root\";\nAcquire::Retries \"3\";\n")
	return errors.Join(
		os.WriteFile(filepath.Join(b.work, "apt.conf"), options.Bytes(), 0o600),
		os.WriteFile(filepath.Join(b.work, "hooks.sh"), hooks, 0o600),
		os.CopyFS(b.work, interpreter),
		os.WriteFile(filepath.Join(b.work, "keyring.gpg"), nil, 0o600),
		os.Mkdir(filepath.Join(b.work, "no-keys"), 0o700),
	)
}

func hook(stage, name string) string {
	return fmt.Sprintf(`--%s-hook=sh "$GLOVEBOX_WORK/hooks.sh" %s "$1"`, stage, name)
}

// run writes the root as tar to out. mmdebstrap gets mount and pid namespaces
// of its own: however it ends, no process stays, and no mount is left for the
// work directory's removal to descend into.
func (b bootstrap) run(ctx context.Context, out io.Writer, args ...string) error {
	args = append(args, "--mode=root", "--format=tar", "--architectures=amd64",
		"--aptopt="+filepath.Join(b.work, "apt.conf"),
		"--keyring="+filepath.Join(b.work, "keyring.gpg"), "--keyring="+filepath.Join(b.work, "no-keys"),
		"--", suite, "-")
	t := tool.New(ctx, "mmdebstrap", append(args, b.mirrors...)...)
	t.Env = append(t.Env, "TMPDIR="+b.work, "GLOVEBOX_WORK="+b.work)
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		for _, spelling := range []string{strings.ToUpper(name), name} {
			if v := os.Getenv(spelling); v != "" {
				t.Env = append(t.Env, name+"="+v)
			}
		}
	}
	t.Dir = b.work
	t.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	t.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
	t.Stdout, t.Stderr = out, io.MultiWriter(&t.Log, &stageLines{say: b.say})
	if err := t.Run(); err != nil {
		return fmt.Errorf("%w\ncheck that this host reaches a Debian mirror (http_proxy, --mirror), and run `glovebox setup` again", err)
	}
	return nil
}

var minorStage = regexp.MustCompile(`/|skipping|signal|signed-by`)

// stageLines passes on the lines in which mmdebstrap names a stage.
type stageLines struct {
	say  func(format string, args ...any)
	rest []byte
}

func (s *stageLines) Write(p []byte) (int, error) {
	lines := bytes.Split(append(s.rest, p...), []byte("\n"))
	s.rest = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		stage, ok := strings.CutPrefix(string(line), "I: ")
		if ok && strings.HasSuffix(stage, "...") && !minorStage.MatchString(stage) {
			s.say("  %s", strings.TrimSuffix(stage, "..."))
		}
	}
	return len(p), nil
}

// build makes the root, and may leave kernel.deb in the work directory. apt has
// checked every package, that one too, against the signed index.
func (b bootstrap) build(ctx context.Context, system System, root string) error {
	args := slim("apt", append([]string{basePackages}, system.Packages...))
	if system.WithKernel {
		args = append(args, hook("customize", "kernel"))
	}
	args = append(args, hook("customize", "finish"), hook("customize", "image-"+system.Name))
	return squashfs.Make(ctx, root, func(out io.Writer) error {
		r, w := io.Pipe()
		recoded := make(chan error, 1)
		go func() {
			err := recode(out, r)
			r.CloseWithError(err)
			recoded <- err
		}()
		err := b.run(ctx, w, args...)
		w.CloseWithError(err)
		return cmp.Or(<-recoded, err)
	})
}

// recode passes mmdebstrap's tar on in the form that mksquashfs reads rightly,
// and without devices or the attributes of the host's security modules.
func recode(out io.Writer, in io.Reader) error {
	buffered := bufio.NewWriterSize(out, 256<<10)
	r, w := tar.NewReader(in), tar.NewWriter(buffered)
	for {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, in)
			return errors.Join(err, w.Close(), buffered.Flush())
		}
		if err != nil {
			return err
		}
		if h.Typeflag == tar.TypeChar || h.Typeflag == tar.TypeBlock {
			continue
		}
		maps.DeleteFunc(h.PAXRecords, func(key, value string) bool { return !squashfs.KeepXattr(key, value, h.Typeflag) })
		if err := squashfs.WriteHeader(w, &tar.Header{
			Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Size: h.Size, Mode: h.Mode,
			Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime.Truncate(time.Second), PAXRecords: h.PAXRecords,
		}); err != nil {
			return err
		}
		if _, err := io.Copy(w, r); err != nil {
			return err
		}
	}
}

// ReadDeb calls fn for each regular file of a package, with a clean relative name.
func ReadDeb(ctx context.Context, deb string, fn func(name string, r io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	r, w := io.Pipe()
	t := tool.New(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	t.Stdout = w
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(t.Run())
	}()
	defer func() {
		cancel()
		r.Close()
		<-done
	}()
	for files := tar.NewReader(r); ; {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, r)
			return err
		}
		if err != nil {
			return err
		}
		if h.Typeflag == tar.TypeReg {
			if err := fn(path.Clean("/" + h.Name)[1:], files); err != nil {
				return err
			}
		}
	}
}
