package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"glovebox/daemon/fault"
	"glovebox/daemon/fleet"
	"glovebox/daemon/machine"
	"glovebox/daemon/secrets"
	"glovebox/daemon/store"
	"glovebox/daemon/webhook"
	"glovebox/images"
	"glovebox/internal/atomicfile"
	v1 "glovebox/proto/glovebox/v1"
)

// importedFile marks a state directory whose sessions are a fleet's now. It has the id under which they went there.
const importedFile = "imported"

// checkOrigin keeps a session from running both here and in a fleet, and a fleet's host from taking one host's sessions for strays.
func (d *Daemon) checkOrigin() error {
	dir := string(d.Config.StateDir)
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	}
	switch role := d.role(); {
	case role == "" && d.Mode != importing && has(importedFile):
		return fmt.Errorf("the state in %s was imported into a fleet: use the fleet, start this machine with --role host, or give another --state-dir", dir)
	case role == "" && has(hostIDFile):
		return fmt.Errorf("%s belongs to a fleet's host: start it with --role host, name a replica with --server, or give another --state-dir", dir)
	case role == store.RoleHost && has(store.FileName) && !has(importedFile):
		return fmt.Errorf("%s has the records of a daemon that is in no fleet: bring them along with `glovebox fleet import`, or give another --state-dir", dir)
	}
	return nil
}

// Imported counts what Import has added to a fleet. It is zero if that had been done before.
type Imported struct {
	Sessions int `json:"sessions"`
	Images   int `json:"images"`
}

// Import gives a fleet all that one host has, whose daemon must be stopped. After
// a failure the host's sessions are paused, and it can be served or imported again.
func Import(ctx context.Context, o Options) (_ Imported, err error) {
	o.Mode, o.Config.Fleet.Role = importing, ""
	d, err := Open(ctx, o)
	if err != nil {
		return Imported{}, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	m, err := d.openMember(ctx, store.RoleHost, "", replicaPatience)
	if err == nil {
		err = errors.Join(m.keys.Check(store.RoleAPI), m.keys.CheckAgainst(ctx, m.store, store.RoleAPI))
	}
	if err != nil {
		return Imported{}, err
	}
	theirs := secrets.New(m.store, string(m.keys))
	in := store.Import{From: d.api.Store, Name: m.Member.Name + "-imported", Reseal: func(tenant, name string, isWebhook bool, sealed []byte) ([]byte, error) {
		if isWebhook {
			name = webhook.SecretName(name)
		}
		value, err := d.api.Secrets.Open(tenant, name, sealed)
		if err != nil {
			return nil, err
		}
		return theirs.Seal(nil, tenant, name, value)
	}}
	inUse, err := d.api.Engine.Export(ctx, m.objects, &in)
	if err == nil {
		err = d.exportImages(ctx, m.images(), inUse, &in)
	}
	if err != nil {
		return Imported{}, err
	}
	mark := filepath.Join(string(d.Config.StateDir), importedFile)
	id, unmarked := os.ReadFile(mark)
	if unmarked != nil {
		id = []byte("import-" + machine.NewID())
		if err := atomicfile.Write(mark, id, 0o600); err != nil {
			return Imported{}, err
		}
	}
	in.Host = string(id)
	added, err := m.store.Import(ctx, in)
	if errors.Is(err, fault.DatabaseDown) {
		return Imported{}, fmt.Errorf("it is not known whether the fleet has the import, so run it again: %w", err)
	} else if err != nil && unmarked != nil {
		return Imported{}, errors.Join(err, os.Remove(mark))
	} else if !added {
		return Imported{}, err
	}
	return Imported{len(in.Sessions), len(in.Images)}, err
}

// exportImages sends the images that have a name or are in use.
func (d *Daemon) exportImages(ctx context.Context, to fleet.Images, digests []string, in *store.Import) error {
	owners := []string{images.Shared}
	err := d.api.Store.Tenants(ctx, "", func(t *v1.Tenant) bool {
		owners = append(owners, t.Name)
		return true
	})
	for _, owner := range owners {
		visible, listErr := d.api.Images.List(owner)
		for _, image := range slices.DeleteFunc(visible, func(image images.Image) bool { return image.Tenant != owner }) {
			digests = append(digests, image.Digest)
			in.Images = append(in.Images, store.Image{Tenant: owner, Name: image.Name, Digest: image.Digest, Record: image.Record(), Stock: image.IsStock()})
		}
		err = errors.Join(err, listErr)
	}
	slices.Sort(digests)
	for _, digest := range slices.Compact(digests) {
		if err == nil {
			var u store.Upload
			u, err = to.Send(ctx, digest, d.api.Images.Files(digest))
			in.Uploads = append(in.Uploads, u)
		}
	}
	return err
}
