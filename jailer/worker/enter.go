package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// parentFD is a pipe that closes when the parent dies. A parent-death signal
// would not outlast the change of uid. Command.Files follow it.
const parentFD = 3

// Is reports whether this process was started as the worker of that name. The
// init function that asks then does the job and exits, so main is never reached.
func Is(name string) bool { return len(os.Args) == 1 && os.Args[0] == name }

// Enter confines a worker, which must have read no hostile input yet, and
// returns Command.Files. If it cannot, it ends the process.
func Enter() (files []*os.File) {
	var s setup
	err := json.Unmarshal([]byte(os.Getenv(setupVariable)), &s)
	if err == nil {
		err = s.confine()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "it could not confine itself:", err)
		os.Exit(1)
	}
	for fd := parentFD; fd <= parentFD+s.Files; fd++ {
		syscall.CloseOnExec(fd)
		files = append(files, os.NewFile(uintptr(fd), "inherited"))
	}
	go func(parent *os.File) {
		_, _ = io.Copy(io.Discard, parent)
		os.Exit(1)
	}(files[0])
	return files[1:]
}

// confine enters a root in which no set-id program works, and becomes s.UID.
func (s setup) confine() error {
	// Any directory would do, and every host has this one.
	const root = "/proc"
	if os.Getpid() != 1 || s.UID <= 0 {
		return errors.New("it has no namespaces or uid of its own")
	}
	unix.Umask(0o022)
	for _, step := range []func() error{
		// This comes first, or the mounts below would appear on the host.
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error {
			return unix.Mount("worker", root, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=64k")
		},
		func() (err error) {
			for _, m := range s.Mounts {
				err = errors.Join(err, bind(m.From, root+m.To, unix.MS_NOSUID|m.Flags))
			}
			return err
		},
		func() error { return unix.Chdir(root) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return syscall.Setgroups(nil) },
		func() error { return syscall.Setgid(s.UID) },
		func() error { return syscall.Setuid(s.UID) },
		filterSyscalls,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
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
