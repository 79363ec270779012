package account

import (
	"cmp"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// Defaults are what a call gets when it names no user, directory or variable.
type Defaults struct {
	User string
	// Home replaces the default user's home directory, unless it is empty.
	Home string
	Dir  string
	Env  map[string]string
}

// Session holds the current defaults.
type Session struct {
	*Database
	defaults atomic.Pointer[Defaults]
}

// NewSession starts with the given defaults.
func NewSession(db *Database, d Defaults) *Session {
	s := &Session{Database: db}
	s.Set(d)
	return s
}

// Set replaces the defaults for later calls, and owns d.Env.
func (s *Session) Set(d Defaults) { s.defaults.Store(&d) }

// Env returns the default variables, which must not be changed.
func (s *Session) Env() map[string]string { return s.defaults.Load().Env }

// User resolves a call's user.
func (s *Session) User(name string) (User, error) {
	d := s.defaults.Load()
	if name == "" {
		name = d.User
	}
	u, err := s.Lookup(name)
	if err != nil || d.Home == "" {
		return u, err
	}
	// The default user can be named in several ways.
	if name == d.User {
		u.Home = d.Home
	} else if usual, err := s.Lookup(d.User); err == nil && usual.UID == u.UID {
		u.Home = d.Home
	}
	return u, nil
}

// Path makes a call's path absolute, with "~" as u's home. It leaves ".." to the
// kernel, which alone knows where a symbolic link leads.
func (s *Session) Path(u User, path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return cmp.Or(strings.TrimSuffix(u.Home, "/")+path[1:], "/")
	}
	if filepath.IsAbs(path) {
		return path
	}
	dir := s.defaults.Load().Dir
	if path == "" || path == "." {
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + strings.TrimPrefix(path, "./")
}
