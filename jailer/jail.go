package jailer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Names in a jail's folder, which only root can enter. The VMM's own root lies below it.
const (
	recordName  = "jail.json"
	consoleName = "console"
)

// Names as the VMM sees them, relative to its working folder.
const (
	kernelName    = "kernel"
	initramfsName = "initramfs"
	rootName      = "root.img"
	diskName      = "disk.img"
)

const (
	recordVersion = 1
	// destroyTimeout bounds the wait for a killed process that is stuck in the kernel.
	destroyTimeout = 2 * time.Minute
)

// jail is the absolute path of one VM's folder.
type jail string

// record lets a process in another cgroup find the VM's.
type record struct {
	Version     int    `json:"version"`
	Cgroup      cgroup `json:"cgroup"`
	MemoryLimit int64  `json:"memory_limit"`
}

func jailOf(host Host, id string) (jail, error) {
	if !validID.MatchString(id) {
		return "", fmt.Errorf("VM id %q is not 1 to 64 letters, digits, hyphens and underscores", id)
	}
	if host.JailDir == "" {
		return "", errors.New("no folder for jails is set")
	}
	dir, err := filepath.Abs(filepath.Join(host.JailDir, id))
	return jail(dir), err
}

func (j jail) path(names ...string) string { return filepath.Join(string(j), filepath.Join(names...)) }

func (j jail) cache() fileCache { return fileCache(j.path("..", ".cache")) }

func (j jail) create() error {
	if err := os.MkdirAll(j.path(".."), 0o700); err != nil {
		return err
	}
	return os.Mkdir(string(j), 0o700)
}

// remove relies on RemoveAll following no symbolic link.
func (j jail) remove() error { return os.RemoveAll(string(j)) }

// writeRecord does not sync: what it names does not survive a crash of the host either.
func (j jail) writeRecord(r record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(j.path(recordName), data, 0o600)
}

// readRecord returns an empty record for a missing or torn one, since no cgroup
// is made before the record is whole.
func (j jail) readRecord() (record, error) {
	data, err := os.ReadFile(j.path(recordName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return record{}, err
	}
	if !json.Valid(data) {
		return record{}, nil
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil || r.Version != recordVersion {
		return record{}, fmt.Errorf("%s was written by a newer Glovebox: use that version", j.path(recordName))
	}
	return r, nil
}

// IsGone reports whether a VM is known to have no VMM. It needs no installed one.
func IsGone(host Host, spec Spec) bool {
	j, err := jailOf(host, spec.ID)
	if err != nil {
		return false
	}
	rec, err := j.readRecord()
	if err != nil {
		return false
	}
	p, err := rec.Cgroup.findVMM()
	if err == nil {
		p.close()
	}
	return errors.Is(err, ErrNotRunning)
}

// Destroy kills a VM and removes its cgroup and its jail, in whatever state a
// Start left them. It can be repeated, and returns once the processes are gone.
func Destroy(ctx context.Context, host Host, spec Spec) error {
	j, err := jailOf(host, spec.ID)
	if err != nil {
		return fmt.Errorf("destroy VM: %w", err)
	}
	if err := j.destroy(ctx, spec); err != nil {
		return fmt.Errorf("destroy VM %s: %w", spec.ID, err)
	}
	watchdog.remove(j)
	return nil
}

func (j jail) destroy(ctx context.Context, spec Spec) error {
	ctx, cancel := context.WithTimeout(ctx, destroyTimeout)
	defer cancel()
	rec, err := j.readRecord()
	if err != nil {
		return err
	}
	// The record and the uid must outlast the processes.
	if err := rec.Cgroup.destroy(ctx); err != nil {
		return err
	}
	err = errors.Join(reclaimDisk(spec), j.remove(), unclaimUID(spec.UID, spec.ID))
	j.cache().sweep()
	return err
}

// populate links the VM's files into dir, before any VMM can reach it.
func (v *vm) populate(dir string) error {
	shared := map[string]string{rootName: v.spec.Root}
	if v.source == nil {
		shared[kernelName], shared[initramfsName] = v.spec.Kernel, v.spec.Initramfs
	}
	for name, src := range shared {
		if err := v.jail.cache().link(src, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	disk := filepath.Join(dir, diskName)
	if err := hardLink(v.spec.Disk, disk); errors.Is(err, syscall.EXDEV) {
		return fmt.Errorf("the disk %s must be on the same file system as %s", v.spec.Disk, v.jail.path(".."))
	} else if err != nil {
		return err
	}
	if v.bare {
		return nil
	}
	return errors.Join(os.Chmod(disk, 0o600), os.Chown(disk, v.spec.UID, v.spec.UID))
}

// fileSizeLimit covers the disk and a snapshot, the largest files that a VMM writes.
func (v *vm) fileSizeLimit() (int64, error) {
	info, err := os.Stat(v.spec.Disk)
	if err != nil {
		return 0, err
	}
	return max(info.Size(), v.spec.MemoryBytes, maxDeviceState), nil
}

// reclaimDisk takes the disk back from a uid that another VM may get next.
func reclaimDisk(spec Spec) error {
	info, err := os.Stat(spec.Disk)
	if err != nil || spec.UID == 0 || ownerOf(info) != spec.UID {
		return nil
	}
	if err = os.Chown(spec.Disk, 0, 0); err == nil {
		err = os.Chmod(spec.Disk, 0o600)
	}
	return ignoreMissing(err)
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
