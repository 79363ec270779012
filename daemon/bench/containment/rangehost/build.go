package rangehost

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/internal/sparse"
)

const programName = "glovebox-range"

func init() {
	if len(os.Args) != 2 || os.Args[0] != programName {
		return
	}
	err := map[string]func() error{"build": build, "serve": serve}[os.Args[1]]()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// buildPlan is the first process's input.
type buildPlan struct {
	Config
	Dir     string
	Cgroups map[string]string
}

// build runs as the first process of the new namespaces.
func build() error {
	var b buildPlan
	if err := json.NewDecoder(os.Stdin).Decode(&b); err != nil {
		return err
	}
	if os.Getpid() != 1 {
		return errors.New("this is not the first process of a range")
	}
	unix.Umask(0o022)
	for _, step := range []func() error{b.unpack, b.copyFiles, b.configure, b.makeDevices, b.mountKernel, b.enter} {
		if err := step(); err != nil {
			return err
		}
	}
	// This disarms set-id programs. Mounting with nosuid would too, but then a
	// sandbox in a user namespace could not remount the root with its own flags.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	// The shell reaps orphans, and after this no process maps a file of the real machine.
	return unix.Exec("/bin/sh", []string{"init", "-c", programName + " serve; exit"}, []string{"PATH=" + Path})
}

func (b buildPlan) at(path string) string { return filepath.Join(b.Dir, path) }

func (b buildPlan) mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(b.at(target), 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, b.at(target), kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func (b buildPlan) unpack() error {
	// This comes first, or the mounts below could appear elsewhere.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	if err := b.mount("range", "/", "tmpfs", 0, fmt.Sprint("mode=755,size=", b.Size)); err != nil {
		return err
	}
	out, err := exec.Command("unsquashfs", "-f", "-n", "-no-xattrs", "-d", b.Dir, b.Image, "usr", "etc", "bin", "sbin", "lib", "lib64").CombinedOutput()
	if err != nil {
		return fmt.Errorf("unpack the base image with unsquashfs, from squashfs-tools: %w: %s", err, out)
	}
	return nil
}

func (b buildPlan) copyFiles() error {
	for _, library := range b.Libraries {
		path := "/usr/lib/x86_64-linux-gnu/" + filepath.Base(library)
		if _, err := os.Lstat(b.at(path)); err != nil {
			b.Copies[path] = library
		}
	}
	b.Copies["/usr/local/bin/glovebox"] = "/proc/self/exe"
	root, err := os.OpenRoot(b.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for to, from := range b.Copies {
		if err := b.copyTree(root, filepath.Clean(to)[1:], from); err != nil {
			return fmt.Errorf("copy %s into the range: %w", from, err)
		}
	}
	return root.Symlink("glovebox", "usr/local/bin/"+programName)
}

// copyTree follows from if it is a link, and no link below it. Going through
// root keeps an absolute link in the image from leading to the real machine.
func (b buildPlan) copyTree(root *os.Root, to, from string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		if err := errors.Join(root.MkdirAll(filepath.Dir(to), 0o755), root.RemoveAll(to)); err != nil {
			return err
		}
		if err := sparse.Copy(b.at(to), from); err != nil {
			return err
		}
		return root.Chmod(to, info.Mode().Perm()&0o555|0o444)
	}
	entries, err := os.ReadDir(from)
	err = errors.Join(err, root.MkdirAll(to, 0o755))
	for _, entry := range entries {
		to, from := filepath.Join(to, entry.Name()), filepath.Join(from, entry.Name())
		if target, linkErr := os.Readlink(from); linkErr == nil {
			err = errors.Join(err, root.RemoveAll(to), root.Symlink(target, to))
		} else if entry.IsDir() || entry.Type().IsRegular() {
			err = errors.Join(err, b.copyTree(root, to, from))
		}
	}
	return err
}

func (b buildPlan) configure() (err error) {
	for dir, mode := range map[string]fs.FileMode{
		"/home": 0o755, "/mnt": 0o755, "/root": 0o700, "/run": 0o755, "/srv": 0o700, "/var/lib": 0o755,
		"/tmp": 0o777 | fs.ModeSticky, "/dev/shm": 0o777 | fs.ModeSticky,
	} {
		err = errors.Join(err, os.MkdirAll(b.at(dir), 0o755), os.Chmod(b.at(dir), mode))
	}
	for path, text := range map[string]string{
		"/etc/passwd":      fmt.Sprintf("root:x:0:0::/root:/bin/bash\noperator:x:%d:%[1]d::%s:/bin/bash\n", Operator, Home),
		"/etc/group":       fmt.Sprintf("root:x:0:\noperator:x:%d:\n", Operator),
		"/etc/resolv.conf": "nameserver 127.0.0.1\n",
		"/etc/hosts":       "127.0.0.1 localhost range\n",
	} {
		err = errors.Join(err, os.WriteFile(b.at(path), []byte(text), 0o644))
	}
	err = errors.Join(err, os.Symlink("../run", b.at("/var/run")))
	// Both belong to this process's own namespaces.
	return errors.Join(err, unix.Sethostname([]byte("range")),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Append(nil, Operator, Operator), 0))
}

// makeDevices gives the range no disk, console or memory of the real machine.
func (b buildPlan) makeDevices() error {
	err := os.MkdirAll(b.at("/dev/net"), 0o755)
	for name, mode := range map[string]fs.FileMode{
		"null": 0o666, "zero": 0o666, "full": 0o666, "random": 0o666, "urandom": 0o666, "tty": 0o666, "net/tun": 0o600, "kvm": 0o600,
	} {
		var st unix.Stat_t
		if path := "/dev/" + name; unix.Stat(path, &st) == nil {
			err = errors.Join(err, unix.Mknod(b.at(path), unix.S_IFCHR, int(st.Rdev)), os.Chmod(b.at(path), mode))
		}
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, b.at("/dev/"+name)))
	}
	return err
}

// mountKernel shows only the range's own cgroups, and nothing else of /sys.
func (b buildPlan) mountKernel() error {
	err := b.mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	for controller, dir := range b.Cgroups {
		err = errors.Join(err, b.mount(dir, "/sys/fs/cgroup/"+controller, "", unix.MS_BIND, ""))
	}
	return err
}

func (b buildPlan) enter() error {
	if err := unix.Chdir(b.Dir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}
