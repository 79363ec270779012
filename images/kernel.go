package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/images/boot"
	"glovebox/images/debian"
	"glovebox/images/internal/failure"
	"glovebox/images/internal/squashfs"
)

// Kernel is the installed guest kernel.
type Kernel struct {
	// Path is the uncompressed ELF, which both VMMs boot.
	Path string
	// BzImage is the same kernel as Debian ships it.
	BzImage string
	// ModulesDir is the whole modules tree, compressed as Debian ships it.
	ModulesDir string
	Release    string
	digest     string
}

// kernelRecord is kernel.json, which names the current directory in kernels/.
type kernelRecord struct {
	header
	Release string `json:"release"`
	Digest  string `json:"digest"`
}

// Kernel returns what Setup installed, or wraps ErrNotFound.
func (s *Store) Kernel() (Kernel, error) {
	var r kernelRecord
	err := readRecord(s.path("kernel.json"), &r)
	dir := s.path("kernels", r.Digest)
	k := Kernel{filepath.Join(dir, "vmlinux"), filepath.Join(dir, "bzImage"), filepath.Join(dir, "modules"), r.Release, r.Digest}
	if err == nil {
		_, err = os.Stat(k.Path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Kernel{}, failure.New(ErrNotFound, "the guest kernel is not in %s: run `glovebox setup`", s.dir)
	}
	return k, err
}

// installKernel unpacks a kernel package and makes it the current one. Earlier
// kernels stay, for the sessions and snapshots that were booted from them.
func (s *Store) installKernel(ctx context.Context, work, deb string) error {
	dir := filepath.Join(work, "kernel")
	r := kernelRecord{header: header{formatVersion}}
	err := debian.ReadDeb(ctx, deb, func(name string, content io.Reader) error {
		var target string
		if release, ok := strings.CutPrefix(name, "boot/vmlinuz-"); ok {
			r.Release, target = release, "bzImage"
		} else if strings.HasPrefix(name, "boot/config-") {
			target = "config"
		} else if rest, ok := strings.CutPrefix(strings.TrimPrefix(name, "usr/"), "lib/modules/"); ok {
			_, rest, _ = strings.Cut(rest, "/")
			target = filepath.Join("modules", rest)
		} else {
			return nil
		}
		return saveFile(filepath.Join(dir, target), content, 0o444)
	})
	if err != nil {
		return err
	}
	packed, err := os.ReadFile(filepath.Join(dir, "bzImage"))
	if err != nil {
		return fmt.Errorf("the kernel package holds no kernel: %w", err)
	}
	image, err := boot.KernelELF(packed)
	if err != nil {
		return fmt.Errorf("unpack kernel %s: %w", r.Release, err)
	}
	if err := saveFile(filepath.Join(dir, "vmlinux"), bytes.NewReader(image), 0o444); err != nil {
		return err
	}
	if _, err := boot.LoadModules(filepath.Join(dir, "modules"), guestModules...); err != nil {
		return err
	}
	r.Digest = hashBytes(image)
	if final := s.path("kernels", r.Digest); !exists(filepath.Join(final, "vmlinux")) {
		if err := publishTree(dir, final); err != nil {
			return err
		}
	}
	if err := s.ensureModules(ctx, work, r.Digest); err != nil {
		return err
	}
	return writeRecord(work, s.path("kernel.json"), r)
}

// ModulesPath is the read-only drive with the modules of the kernel that has this digest.
func (s *Store) ModulesPath(kernelDigest string) string {
	return s.path("kernels", kernelDigest, "modules.squashfs")
}

// ensureModules makes a kernel's drive of modules, which the first release's set-up did not.
func (s *Store) ensureModules(ctx context.Context, work, kernelDigest string) error {
	if exists(s.ModulesPath(kernelDigest)) {
		return nil
	}
	drive := filepath.Join(work, "modules.squashfs")
	err := squashfs.Make(ctx, drive, func(w io.Writer) error { return boot.WriteModuleTree(w, s.path("kernels", kernelDigest, "modules")) })
	if err != nil {
		return fmt.Errorf("pack the kernel's modules: %w", err)
	}
	return publish(drive, s.ModulesPath(kernelDigest), 0o444)
}

func saveFile(path string, content io.Reader, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Chmod(mode), f.Close())
}

// publishTree durably moves a finished directory into place, over a damaged one.
func publishTree(from, to string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Syncfs(int(f.Fd())), f.Close(), os.RemoveAll(to)); err != nil {
		return err
	}
	return publish(from, to, 0o700)
}
