package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"glovebox/daemon/machine"
	"glovebox/internal/filelock"
)

const daemonPrefix = "daemon-"

// owner is an engine's lock. While it is held, no other engine touches the
// records that carry its name.
type owner struct {
	name string
	lock *filelock.Lock
}

func ownersDir(stateDir string) string { return filepath.Join(stateDir, "owners") }

// newOwner gives each of a fleet's host's engines in turn the host's id.
func newOwner(cfg Config) (*owner, error) {
	stateDir := cfg.StateDir
	if err := os.MkdirAll(ownersDir(stateDir), 0o700); err != nil {
		return nil, err
	}
	if cfg.Fleet != nil {
		lock, err := filelock.Acquire(context.Background(), filepath.Join(ownersDir(stateDir), cfg.Fleet.Host), filelock.Exclusive)
		return &owner{cfg.Fleet.Host, lock}, err
	}
	prefix := "run-"
	if cfg.Daemon {
		prefix = daemonPrefix
	}
	for {
		// Another engine's recovery may take the new file first.
		if o, err := lockOwner(stateDir, prefix+machine.NewID()); o != nil || err != nil {
			return o, err
		}
	}
}

// lockOwner returns nil while another process holds the lock.
func lockOwner(stateDir, name string) (*owner, error) {
	lock, err := filelock.Try(filepath.Join(ownersDir(stateDir), name), filelock.Exclusive)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &owner{name, lock}, nil
}

func isDaemon(owner string) bool { return strings.HasPrefix(owner, daemonPrefix) }
