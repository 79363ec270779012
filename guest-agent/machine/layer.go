package machine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"glovebox/guest-agent/internal/rootfs"
	"glovebox/guest-agent/process"
)

// loginScript comes first of those that /etc/profile reads, so that the others add to its PATH.
const (
	loginScript  = "/etc/profile.d/00-glovebox.sh"
	restoresPath = `[ -z "${` + process.PathVariable + `-}" ] || export PATH="$` + process.PathVariable + `"` + "\n"
)

// layer is the small generated directory that lies over the image. It is complete
// before the overlay is mounted, because an overlay's layers must not change: what
// depends on the session is a symbolic link into identityDir.
type layer struct {
	dir, image string
	// generated has the real path of each entry that hides or adds to the image's.
	generated map[string]bool
}

func (m *Machine) generateLayer() error {
	l := &layer{dir: m.stage + "/layer", image: m.stage + "/image", generated: map[string]bool{}}
	m.layer = l
	for _, dir := range []string{"/dev", "/proc", "/sys", "/run", "/tmp", Workspace} {
		if err := l.mkdir(dir); err != nil {
			return err
		}
	}
	if err := errors.Join(l.mkdir(resolve(l.image, "/home")), l.mkdir(resolve(l.image, "/root")), l.makeVarTmp(), l.wrapRunc()); err != nil {
		return err
	}
	if l.inImage("/etc/profile") {
		if err := l.file(loginScript, restoresPath, 0o644); err != nil {
			return err
		}
	}
	if err := l.file(resolvConf, "nameserver "+gateway+"\n", 0o644); err != nil {
		return err
	}
	if !l.inImage("/etc/mtab") {
		if err := l.link("/etc/mtab", "../proc/self/mounts"); err != nil {
			return err
		}
	}
	if !l.inImage("/etc/passwd") {
		if err := l.file("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n", 0o644); err != nil {
			return err
		}
	}
	if !l.inImage("/etc/group") {
		if err := l.file("/etc/group", "root:x:0:\n", 0o644); err != nil {
			return err
		}
	}
	return m.identity.generate(l, m.stage+"/identity")
}

func (l *layer) makeVarTmp() error {
	if l.inImage(varTmp) {
		return nil
	}
	dir := resolve(l.image, varTmp)
	if err := l.mkdir(dir); err != nil {
		return err
	}
	return os.Chmod(l.dir+dir, fs.ModeSticky|fs.ModePerm)
}

// mkdir makes a directory that looks like the image's, since an overlay shows the
// owner and mode of the topmost.
func (l *layer) mkdir(path string) error {
	if exists(l.dir + path) {
		return nil
	}
	if err := l.mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(l.dir+path, 0o755); err != nil {
		return err
	}
	if info, err := os.Lstat(l.image + path); err == nil && info.IsDir() && !l.generated[filepath.Dir(path)] {
		return copyAttributes(l.dir+path, l.image+path)
	}
	l.generated[path] = true
	return nil
}

// place returns where an entry goes. The image's links to directories are followed, or
// a directory here would hide them.
func (l *layer) place(path string) (string, error) {
	dir := resolve(l.image, filepath.Dir(path))
	path = filepath.Join(dir, filepath.Base(path))
	err := l.mkdir(dir)
	l.generated[path] = true
	return path, err
}

func (l *layer) file(path, content string, mode fs.FileMode) error {
	path, err := l.place(path)
	if err != nil {
		return err
	}
	return os.WriteFile(l.dir+path, []byte(content), mode)
}

func (l *layer) link(path, target string) error {
	path, err := l.place(path)
	if err != nil {
		return err
	}
	// Two usual paths can be one real path.
	if err := os.Symlink(target, l.dir+path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (l *layer) inImage(path string) bool {
	_, err := os.Lstat(l.image + filepath.Join(resolve(l.image, filepath.Dir(path)), filepath.Base(path)))
	return err == nil
}

// resolve follows the symbolic links in path as if root were "/".
func resolve(root, path string) string { return rootfs.Resolve(root, path) }
