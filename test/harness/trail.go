package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"glovebox/internal/sealed"
)

// trail tells what belongs to one test from what other tests on the machine
// have made. A VM is this test's if its jail appeared in this state directory.
type trail struct {
	network     *sealed.Network
	root, jails string
	// hostNet is the host's network namespace, and mounts its mounts at the start.
	hostNet string
	mounts  []string
	watcher *fsnotify.Watcher
	// host is the daemon behind a test's replica, if it has one.
	host *Process

	mu  sync.Mutex // guards ids
	ids map[string]bool
}

func watch(network *sealed.Network, root, stateDir string) (t *trail, err error) {
	t = &trail{network: network, root: root, jails: filepath.Join(stateDir, "jails"), ids: map[string]bool{}}
	if err := errors.Join(os.Mkdir(t.jails, 0o700), network.OnHost(func() (err error) {
		t.hostNet, err = os.Readlink("/proc/thread-self/ns/net")
		return err
	})); err != nil {
		return nil, err
	}
	t.mounts = t.hostMounts()
	if t.watcher, err = fsnotify.NewWatcher(); err != nil {
		return nil, err
	}
	go func() {
		for event := range t.watcher.Events {
			if event.Has(fsnotify.Create) {
				t.saw(event.Name)
			}
		}
	}()
	return t, t.watcher.Add(t.jails)
}

func (t *trail) saw(jail string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ids[filepath.Base(jail)] = true
}

func glob(parts ...string) []string {
	paths, _ := filepath.Glob(filepath.Join(parts...))
	return paths
}

func read(parts ...string) string {
	b, _ := os.ReadFile(filepath.Join(parts...))
	return string(b)
}

// jailDirs leaves out the jailer's cache.
func (t *trail) jailDirs() []string { return glob(t.jails, "[^.]*") }

func (t *trail) cgroups() (dirs []string) {
	for _, jail := range t.jailDirs() {
		t.saw(jail)
	}
	parents := []string{"/sys/fs/cgroup", "/sys/fs/cgroup/*", "/sys/fs/cgroup/glovebox.slice/*"}
	for line := range strings.Lines(read("/proc/self/cgroup")) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			parents = append(parents, "/sys/fs/cgroup"+fields[2], "/sys/fs/cgroup/*"+fields[2])
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, parent := range parents {
		for _, dir := range glob(parent, "glovebox", "*") {
			// A VM's cgroup is named ID-UID, and so is its gateway's.
			if name := filepath.Base(dir); t.ids[strings.TrimSuffix(strings.TrimRight(name, "0123456789"), "-")] {
				dirs = append(dirs, dir)
			}
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// processes returns the live processes on the host, and those in its jails.
func (t *trail) processes() (onHost, jailed []int) {
	var inCgroups []string
	for _, dir := range t.cgroups() {
		inCgroups = append(inCgroups, strings.Fields(read(dir, "cgroup.procs"))...)
	}
	for _, dir := range glob("/proc/[0-9]*") {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		network, err := os.Readlink(dir + "/ns/net")
		if err != nil || pid == os.Getpid() {
			continue
		}
		// A chroot shows as the root's path, and a pivot_root in the first mount.
		root, _ := os.Readlink(dir + "/root")
		if root == "/" {
			root, _, _ = strings.Cut(read(dir, "mountinfo"), "\n")
		}
		switch {
		case slices.Contains(inCgroups, filepath.Base(dir)), strings.Contains(root, "/"+filepath.Base(t.root)+"/"):
			jailed = append(jailed, pid)
		case network == t.hostNet:
			onHost = append(onHost, pid)
		}
	}
	return onHost, jailed
}

// spares reports whether a process is one of those behind a test's replica: its host, PostgreSQL or S3.
func (t *trail) spares(pid int) bool {
	dir, _ := os.Readlink(fmt.Sprint("/proc/", pid, "/cwd"))
	return t.host != nil && (pid == t.host.Cmd.Process.Pid || dir == filepath.Join(t.root, "postgres/data") || dir == filepath.Join(t.root, "s3"))
}

// hostMounts lists the mounts that could be the product's.
func (t *trail) hostMounts() (mounts []string) {
	_ = t.network.OnHost(func() error {
		for line := range strings.Lines(read("/proc/thread-self/mountinfo")) {
			// One that has a master came in from the machine.
			if !strings.Contains(line, " master:") {
				mounts = append(mounts, strings.Fields(line)[4])
			}
		}
		return nil
	})
	return mounts
}

// sweep removes what a test left running, such as a daemon's sessions.
func (t *trail) sweep() error {
	defer t.watcher.Close()
	var left []string
	if !poll(time.Minute, func() bool {
		left = nil
		onHost, jailed := t.processes()
		for _, pid := range append(onHost, jailed...) {
			_ = unix.Kill(pid, unix.SIGKILL)
			left = append(left, describe(pid))
		}
		for _, dir := range t.cgroups() {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
				left = append(left, dir)
			}
		}
		return left == nil
	}) {
		return fmt.Errorf("could not remove %s", strings.Join(left, ", "))
	}
	return nil
}

func describe(pid int) string {
	return fmt.Sprintf("process %d (%.100s)", pid, strings.ReplaceAll(read("/proc", strconv.Itoa(pid), "cmdline"), "\x00", " "))
}
