package workspace

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	v1 "glovebox/proto/glovebox/v1"
)

// exportAttempts covers a VM that dies, or a daemon that restarts, during the export.
const exportAttempts = 3

// Export is a guest's project directory.
type Export struct {
	// Name is the session's id.
	Name string
	// Limit is the most that the directory may take.
	Limit int64
	// Open starts the archive from its beginning.
	Open func() (io.ReadCloser, error)
	// Diff compares the directory with the session's baseline. It writes the patch to w, unless that is nil.
	Diff func(w io.Writer) (*v1.DiffSessionResponse, error)
}

// Saved says where a guest's work is.
type Saved struct {
	// Dir and Patch are empty where nothing was kept.
	Dir     string     `json:"dir,omitempty"`
	Patch   string     `json:"patch,omitempty"`
	Changes Changes    `json:"changes"`
	Dropped []Omission `json:"dropped,omitempty"`
	// Problems say why not all of the work is where it was asked for.
	Problems []string `json:"problems,omitempty"`
}

// Save brings a guest's work out, to another place if a target fails. With an
// error, the result's Dir holds the part that arrived, if any did.
func (s *Source) Save(from Export, to Targets) (*Saved, error) {
	saved := &Saved{Changes: Changes{Files: []Change{}}}
	return saved, s.user.Do(func() error {
		var err error
		if to.Out != "" {
			if err = s.saveFolder(from, to, saved); err != nil && to.Patch == "" {
				return err
			}
		}
		patchErr := s.compare(from, to.Patch, saved)
		if to.Out == "" && (len(saved.Problems) > 0 || to.Always && saved.Changes.Any()) {
			err = s.saveFolder(from, to, saved)
		}
		if err != nil {
			return err
		}
		// An errno is the target's fault, and no fault of the session's.
		beside := filepath.Clean(saved.Dir) + ".patch"
		if _, err := os.Lstat(beside); err != nil && to.Patch != "" && errors.As(patchErr, new(syscall.Errno)) {
			_ = s.compare(from, beside, saved)
		}
		return nil
	})
}

// NewDir makes an empty directory where work is kept by default.
func (s *Source) NewDir(name string) (dir string, err error) {
	err = s.user.Do(func() (err error) {
		for _, place := range s.destinations(name, Targets{Always: true}) {
			if dir, err = place(); err == nil {
				break
			}
		}
		return err
	})
	return dir, err
}

// WriteFile makes a file of the user's.
func (s *Source) WriteFile(name string, write func(*os.File) error) error {
	return WriteFile(s.user, name, 0o666, write)
}

// compare fills in the changes, and writes them to the file patch unless that is "".
func (s *Source) compare(from Export, patch string, saved *Saved) (err error) {
	var diff *v1.DiffSessionResponse
	if patch == "" {
		diff, err = from.Diff(nil)
	} else {
		err = s.WriteFile(patch, func(f *os.File) (err error) {
			diff, err = from.Diff(f)
			return err
		})
	}
	if saved.Changes = changesOf(diff); diff == nil {
		saved.Changes.Unknown = cause(err).Error()
	}
	switch {
	case patch == "":
	case err != nil:
		saved.Problems = append(saved.Problems, fmt.Sprintf("the patch %s could not be written: %v", patch, cause(err)))
	default:
		saved.Patch = patch
		saved.omit("the patch", NotInPatch(diff))
	}
	return err
}

func (s *Saved) omit(from string, omissions []Omission) {
	listed := map[Omission]bool{}
	for _, o := range s.Dropped {
		listed[o] = true
	}
	if AnyLost(omissions) {
		s.Problems = append(s.Problems, from+" lacks some of the work")
	}
	s.Dropped = append(s.Dropped, slices.DeleteFunc(omissions, func(o Omission) bool { return listed[o] })...)
}

// destinations lists ways to get an empty directory, the best first.
func (s *Source) destinations(name string, to Targets) (destinations []func() (string, error)) {
	if to.Out != "" {
		destinations = append(destinations, func() (string, error) {
			if err := os.MkdirAll(to.Out, 0o777); err != nil {
				return to.Out, err
			}
			return to.Out, checkEmpty(to.Out)
		})
	}
	var parents []string
	if s.user.Home != "" && (to.Always || to.Out != "") {
		parents = append(parents, filepath.Join(s.user.Home, ".local/state/glovebox/work"))
	}
	for _, parent := range append(parents, "/var/tmp", os.TempDir()) {
		destinations = append(destinations, func() (string, error) {
			if err := os.MkdirAll(parent, 0o700); err != nil {
				return parent, err
			}
			return os.MkdirTemp(parent, "glovebox-"+filepath.Base(name)+"-")
		})
	}
	return destinations
}

// saveFolder fills the first place that holds everything, or else keeps the first
// that ran out of space, with all that did fit.
func (s *Source) saveFolder(from Export, to Targets, saved *Saved) (failures error) {
	var kept *Tree
	discard := func(dir string) {
		if _ = emptyDir(dir); dir != to.Out {
			os.Remove(dir)
		}
	}
	defer func() {
		if kept != nil {
			saved.Dir = kept.Dir
			saved.omit(kept.Dir, kept.Dropped)
		}
	}()
	for _, place := range s.destinations(from.Name, to) {
		dir, err := place()
		if err == nil {
			var tree *Tree
			tree, err = s.fetchInto(dir, from)
			broken := errors.As(err, new(archiveError))
			switch {
			case err == nil && !tree.full:
				if kept != nil {
					discard(kept.Dir)
				}
				kept = tree
				return nil
			case kept == nil && (err == nil || broken && checkEmpty(dir) != nil):
				kept = cmp.Or(tree, &Tree{Dir: dir})
			default:
				discard(dir)
			}
			if broken {
				return err
			}
		}
		err = fmt.Errorf("%s could not be filled: %w", dir, cause(cmp.Or(err, error(syscall.ENOSPC))))
		if dir == to.Out {
			saved.Problems = append(saved.Problems, err.Error())
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (s *Source) fetchInto(dir string, from Export) (tree *Tree, err error) {
	attempt := func() (*Tree, error) {
		stream, err := from.Open()
		if err != nil {
			return nil, archiveError{err}
		}
		defer stream.Close()
		// What an earlier attempt brought stays until this one brings something.
		archive := bufio.NewReader(stream)
		if _, err := archive.Peek(1); err != nil {
			return nil, archiveError{err}
		}
		if err := emptyDir(dir); err != nil {
			return nil, err
		}
		return extract(dir, archive, from.Limit, s.ownSettings)
	}
	for range exportAttempts {
		if tree, err = attempt(); !errors.As(err, new(archiveError)) {
			break
		}
	}
	return tree, err
}
