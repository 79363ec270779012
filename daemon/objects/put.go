package objects

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"glovebox/daemon/store"
	"glovebox/proto/filetar"
)

// claimBatch bounds one transaction, and what a failed upload sends again.
const claimBatch = 512

// piece is where a chunk's content lies.
type piece struct {
	file   *os.File
	offset int64
	hash   string
	bytes  int64
}

func (p piece) read(buffer []byte) ([]byte, error) {
	n, err := p.file.ReadAt(buffer[:chunkBytes], p.offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffer[:n], err
}

// Put sends what the object store lacks of some files, whose paths are by their names in the
// upload. They must not change meanwhile. Chunks are shared within a scope, which is a tenant.
//
// The result becomes its holder's with Tx.PutUpload. A holder has one Put at a time.
func (s *Store) Put(ctx context.Context, scope, holder string, paths map[string]string) (store.Upload, error) {
	m, upload := manifest{Version: manifestVersion}, store.Upload{Holder: holder}
	var pieces [][]piece
	distinct := map[string]piece{}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		f, err := os.Open(paths[name])
		if err != nil {
			return upload, err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return upload, err
		}
		found, err := s.cut(ctx, scope, f, info.Size())
		if err != nil {
			return upload, err
		}
		for _, p := range found {
			distinct[p.hash] = p
		}
		m.Files, pieces = append(m.Files, file{name, info.Size(), uint32(info.Mode().Perm()), map[int64]int64{}}), append(pieces, found)
	}
	ids, err := s.send(ctx, scope, holder, distinct)
	if err != nil {
		return upload, err
	}
	for i, f := range m.Files {
		for _, p := range pieces[i] {
			f.Chunks[p.offset/chunkBytes] = ids[p.hash]
			upload.Bytes += uint64(p.bytes)
		}
	}
	upload.Chunks = slices.Collect(maps.Values(ids))
	upload.Manifest, err = json.Marshal(m)
	return upload, err
}

var zeros = make([]byte, chunkBytes)

// cut hashes the chunks that are not all zeros, and reads no hole.
func (s *Store) cut(ctx context.Context, scope string, f *os.File, size int64) (pieces []piece, _ error) {
	extents, err := filetar.Extents(f, size)
	if err != nil {
		return nil, err
	}
	buffer, next := make([]byte, chunkBytes), int64(0)
	for _, e := range extents {
		for next = max(next, e.Offset/chunkBytes*chunkBytes); next < e.Offset+e.Length; next += chunkBytes {
			p := piece{file: f, offset: next}
			content, err := p.read(buffer)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			if !bytes.Equal(content, zeros[:len(content)]) {
				p.hash, p.bytes = string(s.hash(scope, content)), int64(len(content))
				pieces = append(pieces, p)
			}
		}
	}
	return pieces, nil
}

// send returns the chunks' ids, by their hashes.
func (s *Store) send(ctx context.Context, scope, holder string, pieces map[string]piece) (map[string]int64, error) {
	held, err := s.records.ChunksOf(ctx, holder)
	if err != nil {
		return nil, err
	}
	ids := map[string]int64{}
	for _, c := range held {
		if _, wanted := pieces[string(c.Hash)]; wanted && c.Stored {
			ids[string(c.Hash)] = c.ID
		}
	}
	var others []store.Chunk
	for hash, p := range pieces {
		if ids[hash] == 0 {
			others = append(others, store.Chunk{Hash: []byte(hash), Bytes: p.bytes})
		}
	}
	for batch := range slices.Chunk(others, claimBatch) {
		var claimed []store.Chunk
		err := s.records.WriteFor(ctx, scope, 0, func(tx *store.Tx) (err error) {
			claimed, err = tx.ClaimChunks(holder, batch)
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, c := range claimed {
			ids[string(c.Hash)] = c.ID
		}
		lacking := slices.DeleteFunc(claimed, func(c store.Chunk) bool { return c.Stored })
		err = s.each(ctx, lacking, func(ctx context.Context, c store.Chunk) error {
			return s.sendOne(ctx, scope, c, pieces[string(c.Hash)])
		})
		if err == nil && len(lacking) > 0 {
			err = s.records.MarkChunks(ctx, lacking, true)
		}
		if err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func (s *Store) sendOne(ctx context.Context, scope string, c store.Chunk, from piece) error {
	content, err := from.read(make([]byte, chunkBytes))
	if err != nil {
		return err
	}
	// Other uploads will trust this object to be what its hash says.
	if !bytes.Equal(s.hash(scope, content), c.Hash) {
		return fmt.Errorf("%s changed while it was uploaded", from.file.Name())
	}
	object, err := s.seal(c, content)
	if err != nil {
		return err
	}
	return s.bucket.put(ctx, objectName(c), object)
}

// each runs transfers side by side, and stops at the first failure.
func (s *Store) each(ctx context.Context, chunks []store.Chunk, transfer func(context.Context, store.Chunk) error) error {
	group, running := errgroup.WithContext(ctx)
	for _, c := range chunks {
		if s.underWay.Acquire(running, 1) != nil {
			break
		}
		group.Go(func() error {
			defer s.underWay.Release(1)
			return transfer(running, c)
		})
	}
	return errors.Join(group.Wait(), ctx.Err())
}
