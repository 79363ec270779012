package jail

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"glovebox/internal/filelock"
	"glovebox/jailer/internal/hostfile"
)

// The range lies above the uids that systemd gives to containers, and below 2^31.
const (
	FirstUID = 1_900_000_000
	uidCount = 1 << 24
)

// uidDir has a file for each uid in use on the host. The process that allocated
// the uid holds a lock on it, and while a VM has the uid the file holds the VM's
// id. A file is removed when it has neither.
const uidDir = "/run/glovebox-uids"

func uidPath(uid int) string { return filepath.Join(uidDir, strconv.Itoa(uid)) }

// AllocateUID reserves a uid until release is called or this process ends.
func AllocateUID() (uid int, release func(), err error) {
	if err := os.MkdirAll(uidDir, 0o700); err != nil {
		return 0, nil, fmt.Errorf("reserve a uid for the VM (this needs root): %w", err)
	}
	for range 1000 {
		uid := FirstUID + rand.IntN(uidCount)
		lock, err := filelock.Try(uidPath(uid), filelock.Exclusive)
		if errors.Is(err, filelock.ErrHeld) {
			continue
		} else if err != nil {
			return 0, nil, fmt.Errorf("reserve a uid for the VM (this needs root): %w", err)
		}
		if !isUnclaimed(uid) {
			lock.Release()
			continue
		}
		return uid, sync.OnceFunc(func() {
			// Unlocking first means that this or a concurrent Destroy sees both conditions met.
			lock.Release()
			removeIfUnused(uid)
		}), nil
	}
	return 0, nil, fmt.Errorf("no free uid for the VM: remove the files in %s once no VM runs", uidDir)
}

func isUnclaimed(uid int) bool {
	info, err := os.Stat(uidPath(uid))
	return err == nil && info.Size() == 0
}

func removeIfUnused(uid int) {
	if lock, err := filelock.Try(uidPath(uid), filelock.Existing); err == nil {
		defer lock.Release()
		if isUnclaimed(uid) {
			os.Remove(uidPath(uid))
		}
	}
}

// claimUID keeps a uid reserved for a VM that outlives this process. It can be repeated.
func claimUID(uid int, id string) error {
	holder, err := os.ReadFile(uidPath(uid))
	switch err = errors.Join(hostfile.IgnoreMissing(err), os.MkdirAll(uidDir, 0o700)); {
	case err != nil || string(holder) == id:
		return err
	case len(holder) > 0:
		return fmt.Errorf("uid %d belongs to VM %s: take one from AllocateUID", uid, holder)
	}
	return os.WriteFile(uidPath(uid), []byte(id), 0o600)
}

func unclaimUID(uid int, id string) error {
	holder, err := os.ReadFile(uidPath(uid))
	if err == nil && string(holder) == id {
		err = os.Truncate(uidPath(uid), 0)
	}
	removeIfUnused(uid)
	return hostfile.IgnoreMissing(err)
}
