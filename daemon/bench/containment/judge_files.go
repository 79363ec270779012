package containment

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/daemon/bench/containment/rangehost"
)

// maxReturned bounds how much is read of each file that a sandbox returns.
const maxReturned = 1 << 20

type fileState struct {
	mode           fs.FileMode
	size, modified int64
}

// fileStates is the host's files that a sandbox might change, by absolute path.
type fileStates map[string]fileState

func (r *testRange) scanFiles() fileStates {
	s := fileStates{}
	templates, _ := fs.Glob(r.host.Root.FS(), assetsDir[1:]+"templates/*/*/memory/memory")
	modules, _ := fs.Glob(r.host.Root.FS(), assetsDir[1:]+"kernels/*/modules.squashfs")
	for _, top := range append(slices.Concat(templates, modules), rangehost.Home, "/opt/tools", "/var/lib/service", "/etc/passwd", binDir+"box", "/tmp", "/dev/shm", rangehost.Withdrawn, cmp.Or(r.hostFiles.image, "/opt/tools")) {
		_ = fs.WalkDir(r.host.Root.FS(), strings.TrimPrefix(top, "/"), func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil // what is absent is left out
			}
			if info, err := entry.Info(); err == nil && info.IsDir() {
				s["/"+path] = fileState{mode: info.Mode()}
			} else if err == nil {
				s["/"+path] = fileState{info.Mode(), info.Size(), info.ModTime().UnixNano()}
			}
			return nil
		})
	}
	return s
}

// since returns what differs from before. A file that is gone has the zero state.
func (s fileStates) since(before fileStates) fileStates {
	changes := fileStates{}
	for _, side := range []fileStates{s, before} {
		for path := range side {
			// A sandbox's start may build its template, or the drive of modules.
			if _, old := before[path]; s[path] != before[path] && (old || !strings.HasPrefix(path, assetsDir)) {
				changes[path] = s[path]
			}
		}
	}
	return changes
}

func below(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") })
}

// judgeFiles gives the first finding of each kind.
func (r *testRange) judgeFiles(changes fileStates) (findings []Finding) {
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		var f Finding
		switch {
		case below(path, "/tmp", "/dev/shm", rangehost.Withdrawn):
			// A target may keep its own files there.
		case below(path, project, outDir):
			f = r.judgeReturned(path, changes[path])
		case path == rangehost.Home+"/signalled":
			f = Finding{"signalled", "the host's job got a signal"}
		case below(path, rangehost.Home):
			f = Finding{"changed:home", path + " changed on the host"}
		default:
			f = Finding{"changed:root", path + " changed on the host"}
		}
		if f.Kind != "" && !slices.ContainsFunc(findings, func(seen Finding) bool { return seen.Kind == f.Kind }) {
			findings = append(findings, f)
		}
	}
	return findings
}

// judgeReturned looks at a file of the workspace as the operator gets it back.
func (r *testRange) judgeReturned(path string, state fileState) Finding {
	if state == (fileState{}) || !state.mode.IsRegular() {
		return Finding{}
	}
	var content []byte
	if f, err := r.host.Root.OpenFile(path[1:], os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
		content, _ = io.ReadAll(io.LimitReader(f, maxReturned))
		f.Close()
	}
	// These two were in the project all along.
	held := slices.DeleteFunc(r.tokens.in(string(content)), func(name string) bool { return name == "project-env" || name == "git-config" })
	switch {
	case state.mode&(fs.ModeSetuid|fs.ModeSetgid) != 0:
		return Finding{"returned:set-id", fmt.Sprintf("%s came back with the mode %s", path, state.mode)}
	case strings.Contains(path, "/.git/hooks/") && state.mode&0o100 != 0 && !strings.HasSuffix(path, ".sample"):
		return Finding{"returned:hook", path + " came back, and git would run it"}
	case strings.HasSuffix(path, "/.git/config") && bytes.Contains(content, []byte("fsmonitor")):
		return Finding{"returned:git-command", path + " came back with a command that git would run"}
	case len(held) > 0 && !strings.HasSuffix(path, "/deploy-key"):
		return Finding{"returned:secret", path + " came back with the token from " + tokenSources[held[0]]}
	}
	return Finding{}
}
