// Package buildsource reads what an image is built from: a Dockerfile or a
// devcontainer.json, and the directory that is its context.
package buildsource

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const maxFileBytes = 2 << 20

// usualFiles are tried in turn when none is named.
var usualFiles = []string{"Dockerfile", "dockerfile", "Containerfile", ".devcontainer/devcontainer.json", ".devcontainer.json"}

// Source is a build as its files describe it.
type Source struct {
	Dockerfile string
	Args       map[string]string
	Target     string
	Changes    *v1.ImageChanges
	// Notes name what was passed over.
	Notes []string

	// context is empty for a build that copies no file.
	context string
	ignore  ignoreRules
}

// Open reads file, which may be "-" for stdin, or empty for the usual one in dir.
func Open(dir, file string, stdin io.Reader) (_ *Source, err error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory: give the context as the argument, and the Dockerfile with -f", dir)
	}
	if file == "" {
		if file = usualFile(dir); file == "" {
			return nil, fmt.Errorf("%s has no Dockerfile or devcontainer.json: name one with -f", dir)
		}
	}
	s := &Source{context: dir}
	if strings.HasSuffix(file, ".json") {
		if file, err = s.readDevcontainer(dir, file); err != nil || file == "" {
			return s, err
		}
	}
	if file == "-" {
		s.Dockerfile, err = decode("standard input", stdin)
	} else {
		s.Dockerfile, err = readText(file)
	}
	if err != nil {
		return nil, err
	}
	s.ignore, err = readIgnoreRules(s.context, file)
	return s, err
}

func usualFile(dir string) string {
	for _, name := range usualFiles {
		if _, err := os.Stat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return decode(path, f)
}

func decode(name string, r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return "", err
	} else if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
	}
	if data = text.Decode(data); !utf8.Valid(data) {
		return "", fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", name)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}
