package session

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	v1 "glovebox/proto/glovebox/v1"
)

// Builder says whose image a session builds. Its values belong to the store's format.
type Builder string

// A shared image's builds have a cache of their own, which no tenant's Dockerfile can reach.
const (
	TenantBuilder Builder = "cache"
	SharedBuilder Builder = "shared-cache"
)

// cachePrefix begins the names of the snapshots that hold builders' disks. No caller can give such a name.
const cachePrefix = "build:"

func isBuildCache(s snapshot.Snapshot) bool { return strings.HasPrefix(s.Info.Name, cachePrefix) }

// Builder is empty for a session that builds no image.
func (s *Session) Builder() Builder { return s.record().Builder }

// CreateBuilder makes a session to build an image in, and waits for its VM. It boots
// the disk that the last such session saved, if that fits spec.
func (e *Engine) CreateBuilder(ctx context.Context, caller Caller, spec *v1.SessionSpec, kind Builder) (*Session, error) {
	tenant, err := e.tenant(ctx, caller.Tenant)
	if err != nil {
		return nil, step.Explain(err)
	}
	spec.Lifetime = durationpb.New(min(spec.Lifetime.AsDuration(), longestLife(tenant)))
	r, err := e.plan(ctx, caller, spec)
	if err == nil {
		err = e.cfg.Journal.CheckRoom(ctx, caller.Tenant)
	}
	if err != nil {
		return nil, step.Explain(err)
	}
	r.Builder = kind
	s, err := e.launch(ctx, r, "", func(s locked) error {
		if copied, err := s.copyBuildCache(); err != nil {
			return err
		} else if copied {
			return s.boot(evStart, "started from the cache of builds", 0)
		}
		return s.startFirstVM(nil)
	})
	if err != nil {
		return nil, step.Explain(err)
	}
	return s.awaitStart(ctx, false)
}

func (s *Session) buildCache(ctx context.Context) (snapshot.Snapshot, error) {
	return s.engine.snapshots.Get(ctx, s.tenant, cachePrefix+string(s.Builder()))
}

// copyBuildCache takes a cache that is replaced meanwhile for none.
func (s locked) copyBuildCache() (copied bool, err error) {
	e, shape := s.engine, s.record().Shape
	cache, err := s.buildCache(s.ctx)
	if err == nil && cache.Info.ImageDigest == shape.ImageDigest && cache.Info.DiskBytes == shape.DiskBytes {
		var release func()
		if release, err = e.reserveForRestores(s.ctx, cache, 1); err != nil {
			return false, err
		}
		defer release()
		err = e.snapshots.Use(s.ctx, cache, func(machine.Dir) error { return e.copyDir(shape, cache.Info.Id, s.id) })
		copied = err == nil
	}
	if errors.Is(err, fault.SnapshotNotFound) {
		return false, nil
	}
	return copied, err
}

// RemoveBuildCache makes the next builder of this one's kind start with an empty disk.
func (s *Session) RemoveBuildCache(ctx context.Context) error {
	cache, err := s.buildCache(ctx)
	if errors.Is(err, fault.SnapshotNotFound) {
		return nil
	} else if err == nil {
		err = s.engine.snapshots.Remove(ctx, cache)
	}
	return step.Explain(err)
}

// SaveBuildCache ends a builder's VM, and makes its disk the cache. The memory, which
// holds the build's secrets, is not stored.
func (s *Session) SaveBuildCache(ctx context.Context) error {
	unlock, err := s.engine.requests.Lock(ctx, "build cache "+s.tenant)
	if err != nil {
		return err
	}
	defer unlock()
	return s.exclusively(ctx, func(s locked) error {
		if err := s.reconcile(); err != nil {
			return err
		}
		if s.vm == nil {
			return fault.WrongState.New("the builder has no VM")
		}
		s.syncGuest()
		if err := errors.Join(s.vm.Destroy(), s.loseProcesses("its build is over")); err != nil {
			return err
		}
		if err := s.RemoveBuildCache(s.ctx); err != nil {
			return err
		}
		return s.saveSnapshot(&v1.Snapshot{Name: cachePrefix + string(s.Builder())}, 0)
	})
}
