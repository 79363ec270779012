package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"glovebox/jailer/internal/hostfile"
)

// Entry holds what a thread needs to start a child inside a cgroup, so that
// it works after the thread has lost sight of the host's files.
type Entry struct {
	unified bool
	in, out hostfile.Set
}

// Open returns the way into the group, which the caller closes.
func (c Group) Open() (*Entry, error) {
	e := &Entry{unified: c.Unified}
	var err error
	for _, base := range c.bases() {
		if c.Unified {
			err = e.in.Add(os.Open(filepath.Join(base, c.Path)))
			continue
		}
		err = errors.Join(err,
			e.in.Add(os.OpenFile(filepath.Join(base, c.Path, "tasks"), os.O_WRONLY, 0)),
			e.out.Add(os.OpenFile(filepath.Join(base, "tasks"), os.O_WRONLY, 0)))
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Around makes fork's child be born in the cgroup. Moving a process there instead
// would leave it unlimited for a moment, and wait out an RCU grace period. v1 has
// no flag for this, so the calling thread steps in and out, which is as cheap.
func (e *Entry) Around(sys *syscall.SysProcAttr, fork func() error) error {
	if e.unified {
		sys.UseCgroupFD, sys.CgroupFD = true, int(e.in[0].Fd())
		return fork()
	}
	move := func(to hostfile.Set) (err error) {
		for _, f := range to {
			_, moveErr := f.WriteString("0")
			err = errors.Join(err, moveErr)
		}
		return err
	}
	err := move(e.in)
	if err == nil {
		err = fork()
	}
	return errors.Join(err, move(e.out))
}

// Close drops the entry.
func (e *Entry) Close() {
	e.in.Close()
	e.out.Close()
}
