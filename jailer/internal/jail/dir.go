package jail

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"glovebox/jailer/cgroup"
)

// Names in a jail's directory, which only root can enter. The VMM's own root lies below it.
const (
	recordName  = "jail.json"
	consoleName = "console"
)

const (
	recordVersion = 1
	// destroyTimeout bounds the wait for a killed process that is stuck in the kernel.
	destroyTimeout = 2 * time.Minute
)

// Dir is the absolute path of one VM's directory.
type Dir string

// record lets a process in another cgroup find the VM's.
type record struct {
	Version     int          `json:"version"`
	Cgroup      cgroup.Group `json:"cgroup"`
	MemoryLimit int64        `json:"memory_limit"`
	// UID is a sidecar's. A VM's is in its Spec.
	UID int `json:"uid,omitempty"`
}

// DirOf names the jail of a VM.
func DirOf(host Host, id string) (Dir, error) {
	if !validID.MatchString(id) {
		return "", fmt.Errorf("VM id %q is not 1 to 64 letters, digits, hyphens and underscores", id)
	}
	if host.JailDir == "" {
		return "", errors.New("no directory for jails is set")
	}
	dir, err := filepath.Abs(filepath.Join(host.JailDir, id))
	return Dir(dir), err
}

// Path names a file in the jail.
func (j Dir) Path(names ...string) string { return filepath.Join(string(j), filepath.Join(names...)) }

func (j Dir) cache() fileCache { return fileCache(j.Path("..", ".cache")) }

// Create fails if the jail exists.
func (j Dir) Create() error {
	if err := os.MkdirAll(j.Path(".."), 0o700); err != nil {
		return err
	}
	return os.Mkdir(string(j), 0o700)
}

// remove relies on RemoveAll following no symbolic link.
func (j Dir) remove() error { return os.RemoveAll(string(j)) }

// writeRecord does not sync: what it names does not survive a crash of the host either.
func (j Dir) writeRecord(name string, r record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(j.Path(name), data, 0o600)
}

// readRecord returns an empty record for a missing or torn one, since no cgroup
// is made before the record is whole.
func (j Dir) readRecord(name string) (record, error) {
	data, err := os.ReadFile(j.Path(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return record{}, err
	}
	if !json.Valid(data) {
		return record{}, nil
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil || r.Version != recordVersion {
		return record{}, fmt.Errorf("%s was written by a newer Glovebox: use that version", j.Path(name))
	}
	return r, nil
}

// HasNoVMM reports whether the jail is known to have none.
func (j Dir) HasNoVMM() bool {
	rec, err := j.readRecord(recordName)
	if err != nil {
		return false
	}
	p, err := rec.Cgroup.FindVMM()
	if p != nil {
		p.Close()
	}
	return p == nil && err == nil
}

// Destroy removes all that the jail's records name, and then the jail.
func (j Dir) Destroy(ctx context.Context, spec Spec) error {
	ctx, cancel := context.WithTimeout(ctx, destroyTimeout)
	defer cancel()
	vm, vmErr := j.readRecord(recordName)
	sidecar, err := j.readRecord(sidecarRecordName)
	if err = errors.Join(vmErr, err); err != nil {
		return err
	}
	// The records and the uids must outlast the processes.
	var both errgroup.Group
	both.Go(func() error { return vm.Cgroup.Destroy(ctx) })
	both.Go(func() error { return sidecar.Cgroup.Destroy(ctx) })
	if err := both.Wait(); err != nil {
		return err
	}
	err = errors.Join(reclaimDisk(spec), unclaimUID(sidecar.UID, spec.ID), j.remove(), unclaimUID(spec.UID, spec.ID))
	j.cache().sweep()
	return err
}
