package fleet

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"glovebox/daemon/fault"
	"glovebox/daemon/objects"
	"glovebox/daemon/store"
	"glovebox/images"
)

// imageScope is no tenant's name. Images share their chunks, as they share their roots on one host.
const imageScope = "/images"

// Images is a fleet's images.Catalog: the names in its store, and the files among its objects.
type Images struct {
	Store   *store.Store
	Objects *objects.Store
}

func notExist(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fs.ErrNotExist
	}
	return err
}

// Records implements images.Catalog.
func (c Images) Records(tenant string) ([][]byte, error) {
	return c.Store.Images(context.Background(), tenant)
}

// Record implements images.Catalog.
func (c Images) Record(tenant, name string) ([]byte, error) {
	record, err := c.Store.Image(context.Background(), tenant, name)
	return record, notExist(err)
}

// Send uploads an image's files, and gives it no name.
func (c Images) Send(ctx context.Context, digest string, files map[string]string) (store.Upload, error) {
	return c.Objects.Put(ctx, imageScope, digest, files)
}

// Add implements images.Catalog.
func (c Images) Add(ctx context.Context, image images.Image, files map[string]string, admit func() error) error {
	upload, err := c.Send(ctx, image.Digest, files)
	if err != nil {
		return err
	}
	err = c.Store.WriteFor(ctx, image.Tenant, 0, func(tx *store.Tx) error {
		err := tx.LockImages(image.Tenant)
		if err == nil && admit != nil {
			err = admit()
		}
		if err != nil {
			return err
		}
		return errors.Join(tx.PutUpload(upload), tx.PutImage(store.Image{Tenant: image.Tenant, Name: image.Name, Digest: image.Digest, Record: image.Record()}))
	})
	if errors.Is(err, store.ErrNotFound) {
		return fault.NotFound.New("tenant %q was deleted meanwhile", image.Tenant)
	}
	return err
}

// Remove implements images.Catalog.
func (c Images) Remove(ctx context.Context, tenant, name string) (inUse bool, err error) {
	err = c.Store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) (err error) {
		inUse, err = tx.DeleteImage(tenant, name)
		return err
	})
	return inUse, notExist(err)
}

// Fetch implements images.Catalog.
func (c Images) Fetch(ctx context.Context, digest, dir string) error {
	upload, err := c.Store.Upload(ctx, digest)
	if err != nil {
		return notExist(err)
	}
	return c.Objects.Get(ctx, upload, func(name string) string { return filepath.Join(dir, name) })
}

// Size implements images.Catalog.
func (c Images) Size(digest string) (int64, error) {
	upload, err := c.Store.Upload(context.Background(), digest)
	return int64(upload.Bytes), notExist(err)
}
