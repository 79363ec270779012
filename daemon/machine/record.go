package machine

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"glovebox/daemon/store"
	"glovebox/jailer"
)

const recordVersion = 2

// record is a VM's row. Its JSON belongs to the store's format, and holds no path.
type record struct {
	Version int `json:"version"`
	// Dir is the id of the directory with the VM's disk.
	Dir         string `json:"folder"`
	VMM         string `json:"vmm"`
	ImageDigest string `json:"image_digest"`
	Modules     string `json:"modules,omitempty"`
	// Started is zero in what an earlier release stored.
	Started time.Time `json:"started,omitzero"`
	// Template or Snapshot is what the VM was restored from. With neither, it booted.
	Template templateID `json:"template,omitzero"`
	Snapshot SnapshotID `json:"snapshot,omitzero"`
	// Spec lacks its paths, which spec fills in.
	Spec jailer.Spec `json:"spec"`
}

// SnapshotID names a snapshot in a directory.
type SnapshotID struct {
	Dir  string `json:"dir"`
	Name string `json:"name"`
}

func (h *Host) spec(r record) jailer.Spec {
	spec := r.Spec
	spec.Root, spec.Disk = h.cfg.Images.RootPath(r.ImageDigest), h.dir(r.Dir).Disk()
	if r.Modules != "" {
		spec.Modules = h.cfg.Images.ModulesPath(r.Modules)
	}
	if r.Template != (templateID{}) {
		spec.Snapshot = r.Template.in(h.cfg.Images).memory()
	} else if r.Snapshot != (SnapshotID{}) {
		spec.Snapshot = h.dir(r.Snapshot.Dir).Snapshot(r.Snapshot.Name)
	}
	return spec
}

func (h *Host) insert(ctx context.Context, r record) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return h.cfg.Store.Write(ctx, func(tx *store.Tx) error { return tx.InsertVM(r.Spec.ID, h.cfg.Owner, r.Dir, body) })
}

// Inherit returns a dead engine's VMs, oldest first. None is attached.
func (h *Host) Inherit(ctx context.Context, owner string) ([]*VM, error) {
	bodies, err := h.cfg.Store.VMs(ctx, owner)
	if err != nil {
		return nil, err
	}
	vms := make([]*VM, len(bodies))
	for i, body := range bodies {
		// Version 1 gave the VMM's path.
		var stored struct {
			record
			VMMDir string `json:"vmm_dir"`
		}
		if err := json.Unmarshal([]byte(body), &stored); err != nil {
			return nil, fmt.Errorf("read a VM's record: %w", err)
		}
		if stored.VMMDir != "" {
			stored.VMM = filepath.Base(stored.VMMDir)
		}
		vms[i] = &VM{host: h, record: stored.record, releaseUID: func() {}}
	}
	return vms, nil
}
