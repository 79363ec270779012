package workspace

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "glovebox/proto/glovebox/v1"
)

// maxRuleBytes keeps the ignore files within what the daemon takes.
const maxRuleBytes = 1 << 20

// DiffOptions tell the daemon what the archive will not: where the directory is in its
// repository, and the ignore rules that are not copied in.
func (s *Source) DiffOptions(ctx context.Context) (*v1.DiffOptions, error) {
	options := &v1.DiffOptions{Exclude: s.options.Exclude, Include: s.options.Include}
	return options, s.user.Do(func() error {
		r, err := s.topRepository(ctx)
		if r == nil || err != nil {
			return err
		}
		if !r.standIn {
			options.RepositoryPrefix = append([]byte{}, r.prefix...)
		}
		room := maxRuleBytes
		add := func(dir, file string) {
			if text := readSmall(file); text != "" && len(dir)+len(text) <= room {
				room -= len(dir) + len(text) + 256
				options.IgnoreFiles = append(options.IgnoreFiles, &v1.IgnoreFile{Dir: []byte(dir), Text: []byte(text)})
			}
		}
		add("", s.personalIgnoreFile(r))
		add("", filepath.Join(r.commonDir, "info/exclude"))
		for end := range len(r.prefix) {
			if end == 0 || r.prefix[end-1] == '/' {
				add(r.prefix[:end], filepath.Join(r.workTree, r.prefix[:end], ".gitignore"))
			}
		}
		// Tools make directories that ignore themselves, such as .venv and target.
		for _, name := range slices.Sorted(maps.Keys(r.ignored)) {
			dir := path.Clean(strings.TrimSuffix(name, ".gitignore"))
			add(string(options.RepositoryPrefix)+dir, filepath.Join(s.dir, dir, ".gitignore"))
		}
		return nil
	})
}

// personalIgnoreFile is git's core.excludesFile.
func (s *Source) personalIgnoreFile(r *repository) string {
	name := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(s.user.Home, ".config")), "git/ignore")
	for _, setting := range r.settings {
		if setting.key == "core.excludesfile" {
			name = setting.value
		}
	}
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = filepath.Join(s.user.Home, rest)
	}
	return resolve(r.workTree, name)
}
