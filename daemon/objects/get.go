package objects

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/sparse"
)

// Get writes an upload's files, sparse and synced, at the paths that place gives for their
// names. It leaves out one whose path is empty. After a failure the caller removes them.
//
// An object that is missing or has changed is fault.Damaged.
func (s *Store) Get(ctx context.Context, u store.Upload, place func(name string) (path string)) error {
	var m manifest
	if err := json.Unmarshal(u.Manifest, &m); err != nil || m.Version != manifestVersion {
		return fmt.Errorf("the upload of %s has format %d, and this Glovebox reads format %d", u.Holder, m.Version, manifestVersion)
	}
	var files []*os.File
	places := map[int64][]piece{}
	for _, wanted := range m.Files {
		if !filepath.IsLocal(wanted.Name) {
			return fmt.Errorf("the upload of %s names the file %q", u.Holder, wanted.Name)
		}
		path := place(wanted.Name)
		if path == "" {
			continue
		}
		f, err := create(path, wanted)
		if err != nil {
			return err
		}
		defer f.Close()
		files = append(files, f)
		for index, id := range wanted.Chunks {
			places[id] = append(places[id], piece{file: f, offset: index * chunkBytes})
		}
	}
	chunks, err := s.records.ChunksOf(ctx, u.Holder)
	if err != nil {
		return err
	}
	if chunks = slices.DeleteFunc(chunks, func(c store.Chunk) bool { return places[c.ID] == nil }); len(chunks) != len(places) {
		return fault.Conflict.New("the stored files of %s were removed while they were read", u.Holder)
	}
	err = s.each(ctx, chunks, func(ctx context.Context, c store.Chunk) error {
		content, err := s.fetch(ctx, c)
		for _, p := range places[c.ID] {
			if err == nil {
				err = sparse.WriteAt(p.file, content, p.offset)
			}
		}
		return err
	})
	for _, f := range files {
		if err == nil {
			err = f.Sync()
		}
	}
	return err
}

func create(path string, like file) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(f.Truncate(like.Size), f.Chmod(fs.FileMode(like.Mode).Perm())); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (s *Store) fetch(ctx context.Context, c store.Chunk) ([]byte, error) {
	object, err := s.bucket.get(ctx, objectName(c), 2*chunkBytes)
	if err != nil && !errors.Is(err, errMissing) {
		return nil, err
	}
	var content []byte
	if err == nil {
		if content, err = s.unseal(c, object); err == nil {
			return content, nil
		}
	}
	// Otherwise every later upload with this content would be damaged too.
	marked := s.records.MarkChunks(context.WithoutCancel(ctx), []store.Chunk{c}, false)
	return nil, fault.Damaged.Wrap(errors.Join(fmt.Errorf("%s/%s: %w", s.bucket.name, s.bucket.path(objectName(c)), err), marked),
		"a file in the fleet's object store is damaged: the operator can restore it from a backup")
}
