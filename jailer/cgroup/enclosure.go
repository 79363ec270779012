package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"glovebox/internal/filelock"
	"glovebox/internal/wait"
	"glovebox/jailer/internal/hostfile"
)

const enclosurePrefix = "enclosure-"

// Enclosure is a limited cgroup for a tree of processes that makes cgroups of
// its own below it, such as another Glovebox.
type Enclosure struct {
	outer Group
	// inner holds the processes, which on v2 cannot be beside child cgroups.
	inner Group
	lock  *filelock.Lock
}

// NewEnclosure makes one under parent, which is as in Plan.
func NewEnclosure(parent string, memory int64, cpus, tasks int) (*Enclosure, error) {
	outer, err := Plan(parent, enclosurePrefix+rand.Text())
	if err != nil {
		return nil, err
	}
	e := &Enclosure{outer: outer, inner: outer}
	e.inner.Path = filepath.Join(outer.Path, "main")
	top, err := outer.lockEnclosures()
	if err != nil {
		return nil, err
	}
	if err = outer.Create(memory, cpus); err == nil {
		e.lock, err = filelock.Try(outer.file("pids", ""), filelock.Existing)
	}
	if err == nil {
		err = writeControl(outer.file("pids", "pids.max"), strconv.Itoa(tasks))
		for _, base := range outer.bases() {
			err = errors.Join(err, e.inner.mkdir(base))
		}
	}
	if top.Release(); err != nil {
		return nil, errors.Join(err, e.Remove(context.Background()))
	}
	return e, nil
}

// lockEnclosures keeps a sweep from an enclosure that is not locked yet.
func (c Group) lockEnclosures() (*filelock.Lock, error) {
	return filelock.Acquire(context.Background(), c.Bases["pids"], filelock.Existing)
}

func sweepEnclosures(like Group) {
	top, err := like.lockEnclosures()
	if err != nil {
		return
	}
	defer top.Release()
	found, _ := filepath.Glob(filepath.Join(like.file("pids", ".."), enclosurePrefix+"*"))
	for _, dir := range found {
		if lock, err := filelock.Try(dir, filelock.Existing); err == nil {
			_ = removeTree(like.Sibling(filepath.Base(dir)))
			lock.Release()
		}
	}
}

func removeTree(c Group) (err error) {
	for _, base := range c.bases() {
		var dirs []string
		_ = filepath.WalkDir(filepath.Join(base, c.Path), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			err = errors.Join(err, hostfile.IgnoreMissing(unix.Rmdir(dir)))
		}
	}
	return err
}

// Dirs gives the enclosure's directory for each v1 controller, or for "" on v2.
func (e *Enclosure) Dirs() map[string]string {
	if e.outer.Unified {
		return map[string]string{"": e.outer.file("pids", "")}
	}
	dirs := map[string]string{}
	for _, controller := range controllers {
		dirs[controller] = e.outer.file(controller, "")
	}
	return dirs
}

// Start starts cmd, which needs a SysProcAttr, inside. The caller's goroutine
// must be locked to its thread.
func (e *Enclosure) Start(cmd *exec.Cmd) error {
	entry, err := e.inner.Open()
	if err != nil {
		return err
	}
	defer entry.Close()
	return entry.Around(cmd.SysProcAttr, cmd.Start)
}

// Remove waits for the processes, which the caller has ended, to be gone.
// It also removes the enclosures whose owners died.
func (e *Enclosure) Remove(ctx context.Context) error {
	if e.lock != nil {
		defer e.lock.Release()
	}
	err := wait.Poll(ctx, func() (bool, error) {
		err := removeTree(e.outer)
		if errors.Is(err, unix.EBUSY) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("remove the cgroup %s: %w", e.outer.Path, err)
	}
	sweepEnclosures(e.outer)
	return e.outer.Destroy(ctx)
}
