package build

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxKeptLog = 256 << 10
	// saveEvery is how far the stored log may be behind the build.
	saveEvery = 2 * time.Second
	// minMasked spares a secret's short lines, such as a brace, which would hide much else.
	minMasked = 4
)

// record keeps a build and the end of its log in the store, for those who did not watch it.
type record struct {
	store   *store.Store
	tenant  string
	secrets map[string][]byte

	mu   sync.Mutex // guards the fields below, and orders the writes
	info *v1.BuildRecord
	log  []byte
	// cut is set once log has lost its start.
	cut bool
	// pending is set while a save is due.
	pending *time.Timer
}

func startRecord(ctx context.Context, s *store.Store, builder *v1.Session, req *v1.Build) (*record, error) {
	r := &record{store: s, tenant: builder.Tenant, secrets: req.Secrets, info: &v1.BuildRecord{SessionId: builder.Id, Name: req.Name, StartTime: timestamppb.Now()}}
	return r, s.PutBuild(ctx, r.tenant, r.info, nil)
}

func (r *record) Write(output []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log = append(r.log, output...); len(r.log) > maxKeptLog {
		r.log, r.cut = r.log[len(r.log)-maxKeptLog:], true
	}
	if r.pending == nil {
		r.pending = time.AfterFunc(saveEvery, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.info.EndTime == nil {
				r.pending = nil
				r.save(context.Background())
			}
		})
	}
	return len(output), nil
}

func (r *record) finish(ctx context.Context, digest string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.info.EndTime, r.info.ImageDigest = timestamppb.Now(), digest
	if known, ok := errors.AsType[*fault.Error](err); ok {
		r.info.Failure = text.Clip(string(r.mask([]byte(known.Public))), 1024)
	} else if err != nil && ctx.Err() != nil {
		r.info.Failure = "the build ran out of time, or its caller left"
	} else if err != nil {
		r.info.Failure = "the build failed, and its caller was told why"
	}
	r.save(context.WithoutCancel(ctx))
}

// save stores whole lines only, since half of a secret would not be masked.
func (r *record) save(ctx context.Context) {
	log := r.log[:bytes.LastIndexByte(r.log, '\n')+1]
	if r.cut {
		_, log, _ = bytes.Cut(log, []byte("\n"))
	}
	_ = r.store.PutBuild(ctx, r.tenant, r.info, r.mask(log)) // the build is worth more than its record
}

// mask goes line by line, since BuildKit puts a step's number before each.
func (r *record) mask(log []byte) []byte {
	for _, secret := range r.secrets {
		for line := range bytes.Lines(secret) {
			if line = bytes.TrimSpace(line); len(line) >= minMasked {
				log = bytes.ReplaceAll(log, line, []byte("****"))
			}
		}
	}
	return log
}
