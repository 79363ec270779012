package objects

import (
	"context"
	"time"

	"glovebox/daemon/store"
)

// minStrayAge covers the time between an upload and the record that it is for.
const minStrayAge = time.Hour

// Collect removes the objects that nothing has used for a time, and counts them. Any
// number of processes may run it, beside any upload.
func (s *Store) Collect(ctx context.Context, after time.Duration) (removed int, _ error) {
	if err := s.records.DeleteStrayUploads(ctx, max(after, minStrayAge)); err != nil {
		return 0, err
	}
	for {
		doomed, more, err := s.records.DoomChunks(ctx, after, claimBatch)
		if err == nil {
			err = s.each(ctx, doomed, func(ctx context.Context, c store.Chunk) error { return s.bucket.remove(ctx, objectName(c)) })
		}
		if err == nil && len(doomed) > 0 {
			err = s.records.DeleteChunks(ctx, doomed)
		}
		if err != nil {
			return removed, err
		}
		if removed += len(doomed); !more {
			return removed, nil
		}
	}
}
