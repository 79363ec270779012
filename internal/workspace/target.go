package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Targets say where a guest's work goes.
type Targets struct {
	// Out is a new or empty directory, or "".
	Out string
	// Patch is a file, or "".
	Patch string
	// Always keeps changed work that has no Out in a directory of the user's.
	Always bool
}

// Check refuses targets that could not be written. It leaves nothing behind.
func (t Targets) Check(user User) error {
	if t.Out != "" {
		if err := CheckFolder(user, t.Out); err != nil {
			return fmt.Errorf("--out %w", err)
		}
	}
	if t.Patch == "" {
		return nil
	}
	return user.Do(func() error {
		out, _ := filepath.Abs(t.Out)
		patch, _ := filepath.Abs(t.Patch)
		if t.Out != "" && within(out, patch) {
			return fmt.Errorf("--patch %s is inside --out: name a file outside it", t.Patch)
		}
		if info, err := os.Lstat(t.Patch); t.Patch == "-" || os.IsPathSeparator(t.Patch[len(t.Patch)-1]) || err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("--patch %s is not a regular file: name a file, such as work.patch", t.Patch)
		}
		if err := probe(filepath.Dir(t.Patch)); err != nil {
			return fmt.Errorf("--patch %s cannot be written: %w; name a file in a directory that you can write", t.Patch, cause(err))
		}
		return nil
	})
}

// CheckFolder refuses a directory that is neither new nor empty, or that the user cannot write.
func CheckFolder(user User, dir string) error {
	return user.Do(func() error {
		err := checkEmpty(dir)
		existing := filepath.Clean(dir)
		for errors.Is(err, fs.ErrNotExist) {
			if _, linkErr := os.Lstat(existing); linkErr == nil {
				break
			}
			existing = filepath.Dir(existing)
			_, err = os.Stat(existing)
		}
		if err == nil {
			err = probe(existing)
		}
		if err != nil {
			return fmt.Errorf("%s cannot be filled: %w; name a new or empty directory that you can write", dir, cause(err))
		}
		return nil
	})
}

func checkEmpty(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	f, err := root.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err = f.Readdirnames(1); err == nil {
		return errors.New("it is not empty")
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func probe(dir string) error {
	f, err := os.CreateTemp(dir, ".glovebox-")
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// WriteFile replaces a file with what write produces, whole or not at all.
func WriteFile(user User, name string, mode fs.FileMode, write func(*os.File) error) error {
	return user.Do(func() error {
		f, err := os.OpenFile(filepath.Join(filepath.Dir(name), ".glovebox-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm())
		if err != nil {
			return fmt.Errorf("write %s: %w", name, cause(err))
		}
		if err = errors.Join(write(f), f.Close()); err == nil {
			err = os.Rename(f.Name(), name)
		}
		if err != nil {
			os.Remove(f.Name())
		}
		return err
	})
}
