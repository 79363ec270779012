package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"glovebox/daemon/machine"
	"glovebox/daemon/objects"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/store"
)

const (
	uploadVersion = 1
	// parallelUploads bounds the periodic ones, which no one waits for.
	parallelUploads = 2
)

// uploadDetail is what a session goes back to when its host is lost. Its JSON belongs to the store's format.
type uploadDetail struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Offset is where the journal stood.
	Offset    uint64         `json:"offset"`
	HasMemory bool           `json:"has_memory"`
	Vmm       string         `json:"vmm"`
	Guest     snapshot.Guest `json:"guest"`
}

func (r record) uploadDetail(m moment) ([]byte, error) {
	return json.Marshal(uploadDetail{uploadVersion, time.Now(), m.offset, m.memory.Name != "", r.info.Vmm, r.guest(m.running)})
}

// remote is an engine as its snapshots' snapshot.Remote.
type remote struct {
	*Engine
	objects *objects.Store
}

func (e *Engine) remote() remote { return remote{e, e.cfg.Fleet.Objects} }

func (e remote) Upload(ctx context.Context, tenant, holder, dir, memory string) (u store.Upload, err error) {
	err = e.steps.Do("upload the files", func() error {
		files, err := machine.DirOf(e.cfg.StateDir, dir).Files(memory)
		if err == nil {
			u, err = e.objects.Put(ctx, tenant, holder, files)
		}
		if err == nil && memory != "" {
			u.MachineType, err = e.machines.Type()
		}
		return err
	})
	return u, err
}

func (e remote) Download(ctx context.Context, holder, imageDigest, memory string) error {
	dir := machine.DirOf(e.cfg.StateDir, holder)
	if dir.Exists() {
		return nil
	}
	return e.steps.Do("download the files", func() error {
		u, err := e.cfg.Store.Upload(ctx, holder)
		if err != nil {
			return err
		}
		if err := e.machines.HoldImage(holder, imageDigest); err != nil {
			return err
		}
		release, err := e.space.Reserve(ctx, u.Bytes)
		if err != nil {
			return err
		}
		defer release()
		return dir.Download(memory, func(place func(string) string) error { return e.objects.Get(ctx, u, place) })
	})
}

// fetch gives a fleet's paused session its files, if the host lacks them.
func (s locked) fetch(withMemory bool) error {
	r := s.record()
	if s.engine.cfg.Fleet == nil || r.info.State != apiPaused {
		return nil
	} else if !withMemory {
		r.Snapshot = ""
	}
	return s.engine.remote().Download(s.ctx, s.id, r.Shape.ImageDigest, r.Snapshot)
}

func noChange(*store.Tx) error { return nil }

// uploadForPause sends a fleet's session's files, which no VM is changing. The pause's transaction calls publish.
func (s locked) uploadForPause(memory string) (publish func(*store.Tx) error, err error) {
	if s.engine.cfg.Fleet == nil {
		return noChange, nil
	}
	u, err := s.send(s.engine.cfg.Fleet.Objects, memory)
	return func(tx *store.Tx) error { return tx.PutUpload(u) }, err
}

// send uploads the session's own directory.
func (s locked) send(to *objects.Store, memory string) (u store.Upload, err error) {
	m := moment{memory: machine.SnapshotID{Name: memory}}
	if err = s.locate(&m); err == nil {
		u, err = remote{s.engine, to}.Upload(s.ctx, s.tenant, s.id, s.id, memory)
	}
	if err == nil {
		u.Detail, err = s.record().uploadDetail(m)
	}
	return u, err
}

// uploadForRewind is uploadForPause for a rewind, whose snapshot is uploaded already.
func (s locked) uploadForRewind(to snapshot.Snapshot) (publish func(*store.Tx) error, err error) {
	if s.engine.cfg.Fleet == nil {
		return noChange, nil
	}
	offset, err := s.engine.cfg.Journal.End(s.ctx, s.id)
	if err != nil {
		return nil, err
	}
	detail, err := json.Marshal(uploadDetail{uploadVersion, time.Now(), offset, to.Info.HasMemory, to.Info.Vmm, to.Guest})
	return func(tx *store.Tx) error { return tx.CopyUpload(to.Info.Id, s.id, detail) }, err
}

// stopUpload comes before anything else that changes the session's upload.
func (s locked) stopUpload() {
	if s.cancelUpload != nil {
		s.cancelUpload()
	}
}

// uploadDue counts each session's time from when the last try began, or else from when it got its VM.
func (e *Engine) uploadDue(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(parallelUploads)
	for _, s := range e.Live() {
		s.mu.Lock()
		r, since := s.rec, s.uploadedAt
		s.mu.Unlock()
		if (r.State == running || r.State == stopped) && r.Builder == "" && time.Since(since) >= e.cfg.Fleet.UploadEvery {
			group.Go(func() error {
				if err := s.upload(ctx); err != nil && s.ctx.Err() == nil && !errors.Is(err, context.Canceled) {
					return fmt.Errorf("session %s: %w", s.id, err)
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// upload has the VM stand still only for a copy, which is sent while it runs again.
func (s *Session) upload(ctx context.Context) error {
	e, copyID := s.engine, "upload-"+s.id
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	defer close(done)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	defer func() { locked{s}.warnOfSnapshot(e.machines.RemoveDir(copyID, s.record().Shape.ImageDigest)) }()
	var detail []byte
	var memory string
	err := s.exclusively(ctx, func(s locked) (err error) {
		s.cancelUpload = func() {
			cancel()
			<-done
		}
		detail, memory, err = s.copyForUpload(copyID)
		return err
	})
	if err != nil || detail == nil {
		return err
	}
	u, err := e.remote().Upload(ctx, s.tenant, s.id, copyID, memory)
	if u.Detail = detail; err != nil {
		return err
	}
	return e.cfg.Store.WriteFor(ctx, s.tenant, len(u.Manifest), func(tx *store.Tx) error {
		if err := tx.Own(s.id); err != nil {
			return err
		}
		return tx.PutUpload(u)
	})
}

// copyForUpload returns no detail if the session needs none after all.
func (s locked) copyForUpload(to string) (detail []byte, memory string, err error) {
	if err := s.reconcile(); err != nil || s.record().info.State == apiPaused {
		return nil, "", err
	}
	s.modify(func() { s.uploadedAt = time.Now() })
	release, err := s.reserveForCopies(1)
	if err != nil {
		return nil, "", err
	}
	defer release()
	m, err := s.captureAlone(to)
	if err != nil {
		return nil, "", err
	}
	if m.memory.Name != "" {
		memory = snapshot.MemoryName
	}
	detail, err = s.record().uploadDetail(m)
	return detail, memory, err
}
