package importer

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/images/oci"
)

// Paths inside the importer's root.
const (
	scratchDir = "/scratch"
	programDir = "/programs"
)

// inputFD is the job's input, as a file.
const inputFD = 3

func init() {
	if len(os.Args) != 1 || os.Args[0] != processName {
		return
	}
	reports := json.NewEncoder(os.Stdout)
	image, err := convert(func(p oci.Progress) { _ = reports.Encode(report{Progress: &p}) })
	last := report{Image: &image}
	if err != nil {
		last = report{Error: err.Error(), Kind: slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
	}
	_ = reports.Encode(last) // nobody is left to tell
	os.Exit(0)
}

// convert starts as root, and reads no input before it has confined itself.
func convert(progress func(oci.Progress)) (oci.Image, error) {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return oci.Image{}, err
	}
	go func() {
		// The pipe closes when the parent dies. A parent-death signal would not outlast the change of uid.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if o.Remote != nil {
		_, _ = x509.SystemCertPool() // it is read once, and its error comes again at a handshake
	}
	if err := confine(o); err != nil {
		return oci.Image{}, fmt.Errorf("confine the importer: %s", err.Error())
	}
	input := os.NewFile(inputFD, "input")
	syscall.CloseOnExec(inputFD)
	info, err := input.Stat()
	if err != nil {
		return oci.Image{}, err
	}
	return oci.Convert(context.Background(), oci.Options{
		Job: o.Job, Work: scratchDir, Input: io.NewSectionReader(input, 0, info.Size()), Dial: dialThroughParent, Progress: progress,
	})
}

// confine enters a root in which no set-id program works, and becomes o.UID.
func confine(o order) error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV
	if os.Getpid() != 1 {
		return errors.New("it has no namespaces of its own")
	}
	// This comes first, or the mounts below would appear on the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	root := filepath.Join(filepath.Dir(o.Dir), "importer-root")
	unix.Umask(0o022)
	if err := errors.Join(os.Mkdir(root, 0o700), unix.Mount("importer", root, "tmpfs", inert, "mode=755,size=64k")); err != nil {
		return err
	}
	err := errors.Join(
		bind(o.Dir, root+scratchDir, inert|unix.MS_NOEXEC),
		bind(o.Mksquashfs, root+programDir+"/mksquashfs", inert|unix.MS_RDONLY),
		bind(os.DevNull, root+os.DevNull, unix.MS_NOSUID),
	)
	for _, libraries := range []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"} {
		if bindErr := bind(libraries, root+libraries, inert|unix.MS_RDONLY); !errors.Is(bindErr, fs.ErrNotExist) {
			err = errors.Join(err, bindErr)
		}
	}
	for _, step := range []func() error{
		func() error { return unix.Chdir(root) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return syscall.Setgroups(nil) },
		func() error { return syscall.Setgid(o.UID) },
		func() error { return syscall.Setuid(o.UID) },
		filterSyscalls,
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

func bind(from, to string, flags uintptr) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(to, 0o755)
	} else {
		err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.WriteFile(to, nil, 0o644))
	}
	return errors.Join(err, unix.Mount(from, to, "", unix.MS_BIND, ""), unix.Mount("", to, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""))
}
