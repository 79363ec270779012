package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"glovebox/images/debian"
	"glovebox/images/internal/failure"
	"glovebox/internal/filelock"
	"glovebox/internal/tool"
)

// SetupOptions adjusts Setup. The zero value gets whatever is missing, silently.
type SetupOptions struct {
	// Mirrors replace mmdebstrap's default: each a URL or a sources.list line.
	Mirrors []string
	// Images names the stock images to make beside Base.
	Images []string
	// Refresh rebuilds the kernel and the stock images from today's packages.
	Refresh bool
	// SkipFirecracker downloads no Firecracker.
	SkipFirecracker bool
	// FirecrackerURL is another place for the pinned release's archive.
	FirecrackerURL string
	// From is another assets directory, whose kernel, stock images and Firecracker are copied. Nothing is built.
	From string
	// Progress gets a line for each step.
	Progress io.Writer
}

func (o SetupOptions) say(format string, args ...any) {
	if o.Progress != nil {
		fmt.Fprintf(o.Progress, format+"\n", args...)
	}
}

// Setup gets the kernel with its modules, the stock images and Firecracker, and
// skips what is there. A second copy waits for the first. Having no route to
// Firecracker's download is not an error.
func (s *Store) Setup(ctx context.Context, o SetupOptions) error {
	err := s.setup(ctx, o)
	if err != nil && ctx.Err() != nil {
		return failure.New(ctx.Err(), "set-up was interrupted, and can be run again")
	}
	return s.withDiskFix(err)
}

func (s *Store) setup(ctx context.Context, o SetupOptions) error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("only x86-64 hosts are supported, and this is %s", runtime.GOARCH)
	}
	if o.From != "" {
		return s.adopt(ctx, o.From)
	}
	if os.Geteuid() != 0 {
		return errors.New("set-up builds a Debian system and needs root: run `sudo glovebox setup`")
	}
	tools := []string{"mkfs.ext4"}
	if missing, err := s.stockToMake(o); err != nil {
		return err
	} else if len(missing) > 0 {
		tools = append(tools, "mmdebstrap", "mksquashfs", "dpkg-deb")
	}
	if err := tool.Need(tools...); err != nil {
		return err
	}
	if err := s.create(); err != nil {
		return err
	}
	lock, err := filelock.Try(s.path("locks", "setup"), filelock.Exclusive)
	if errors.Is(err, filelock.ErrHeld) {
		o.say("Waiting for another `glovebox setup` in %s", s.dir)
		lock, err = s.lock(ctx, "setup", filelock.Exclusive)
	}
	if err != nil {
		return err
	}
	defer lock.Release()
	// Another copy may have made some meanwhile.
	missing, err := s.stockToMake(o)
	if err != nil {
		return err
	}
	for _, name := range missing {
		if err := s.makeStock(ctx, name, o); err != nil {
			return err
		}
	}
	work, done, err := s.work(ctx)
	if err != nil {
		return err
	}
	defer done()
	return s.setupFirecracker(ctx, work, o)
}

// makeStock gets the kernel with the base image.
func (s *Store) makeStock(ctx context.Context, name string, o SetupOptions) error {
	work, done, err := s.work(ctx)
	if err != nil {
		return err
	}
	defer done()
	system := debian.System{Name: name, Packages: recipes[name].packages, WithKernel: name == Base}
	root, kernelDeb, err := debian.Build(ctx, work, system, o.Mirrors, o.say)
	if err != nil {
		return err
	}
	if system.WithKernel {
		o.say("Unpacking the kernel")
		if err := s.installKernel(ctx, work, kernelDeb); err != nil {
			return err
		}
	}
	_, err = s.add(ctx, work, root, nameRecord{Name: name, Source: stockSource, Config: recipes[name].config}, nil)
	return err
}

func (s *Store) setupFirecracker(ctx context.Context, work string, o SetupOptions) error {
	if _, _, _, err := s.Firecracker(); err == nil || o.SkipFirecracker {
		return nil
	}
	_, _, notOnPath := firecrackerOnPath()
	o.say("Downloading Firecracker %s, since %v", firecrackerTag, notOnPath)
	err := s.downloadFirecracker(ctx, work, cmp.Or(o.FirecrackerURL, firecrackerURL), firecrackerSHA256)
	if errors.Is(err, errUnreachable) && ctx.Err() == nil {
		o.say("Firecracker could not be downloaded: %v", err)
		o.say("Carrying on with QEMU, which is slower and not a security boundary. For Firecracker, run `glovebox setup` again later, or put firecracker and jailer on PATH.")
		return nil
	}
	return err
}
