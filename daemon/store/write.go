package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
)

// A tenant's share of one commit. Its first write is taken whatever its size, so
// a small write waits for at most two commits, each of one share for each tenant.
const (
	shareWrites = 32
	shareBytes  = 256 << 10
)

// Tx is a transaction. Its methods are the changes that can be made together.
type Tx struct {
	sql interface {
		querier
		Exec(query string, args ...any) (sql.Result, error)
	}
	store *Store
}

type write struct {
	fn    func(*Tx) error
	bytes int
	err   error
	done  chan struct{}
}

// writeQueue holds the writes that wait for the commit in progress to end.
type writeQueue struct {
	mu         sync.Mutex // guards the fields below
	byTenant   map[string][]*write
	committing bool
	// oversized says that the last group had a write larger than a share.
	oversized bool
}

// Write is WriteFor on the host's own behalf.
func (s *Store) Write(ctx context.Context, fn func(*Tx) error) error {
	return s.WriteFor(ctx, "", 0, fn)
}

// WriteFor makes all of fn's changes or none, and returns once they are on disk.
// In SQLite they share a transaction with other callers', in which they count as about
// bytes of the tenant's share. Once queued a write ignores cancellation, so a
// caller always knows the outcome, unless that is fault.DatabaseDown.
//
// fn may run on another goroutine, and again if its transaction fails. It must not
// wait for anything that waits for a write.
func (s *Store) WriteFor(ctx context.Context, tenant string, bytes int, fn func(*Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.pg != nil {
		return s.writePostgres(ctx, tenant, fn)
	}
	w := &write{fn: fn, bytes: bytes, done: make(chan struct{})}
	if s.queue.add(tenant, w) {
		go s.commitQueued()
	}
	<-w.done
	return w.err
}

// add reports whether the caller must start the committer.
func (q *writeQueue) add(tenant string, w *write) (idle bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if idle = !q.committing; idle {
		q.byTenant, q.committing = map[string][]*write{}, true
	}
	q.byTenant[tenant] = append(q.byTenant[tenant], w)
	return idle
}

// next takes each tenant's share. After an empty group the committer must end.
func (q *writeQueue) next() (group []*write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Small writes that have waited for a large one are not made to wait for another.
	smallOnly := false
	for _, waiting := range q.byTenant {
		smallOnly = smallOnly || q.oversized && waiting[0].bytes <= shareBytes
	}
	q.oversized = false
	for tenant, waiting := range q.byTenant {
		if waiting[0].bytes > shareBytes {
			if smallOnly {
				continue
			}
			q.oversized = true
		}
		n := 1
		for bytes := waiting[0].bytes; n < min(len(waiting), shareWrites) && bytes+waiting[n].bytes <= shareBytes; n++ {
			bytes += waiting[n].bytes
		}
		group = append(group, waiting[:n]...)
		if q.byTenant[tenant] = slices.Delete(waiting, 0, n); n == len(waiting) {
			delete(q.byTenant, tenant)
		}
	}
	q.committing = len(group) > 0
	return group
}

func (s *Store) commitQueued() {
	for group := s.queue.next(); len(group) > 0; group = s.queue.next() {
		s.commit(group)
		failed := slices.DeleteFunc(slices.Clone(group), func(w *write) bool { return w.err == nil })
		if len(failed) > 0 && spendReserve(s.dir) {
			s.commit(failed)
		}
		for _, w := range group {
			close(w.done)
		}
	}
}

// commit sets each write's outcome. If their transaction fails, each gets one of
// its own, so that a write that does not fit on the disk fails no smaller one.
func (s *Store) commit(group []*write) {
	err := s.transact(group)
	if err != nil && len(group) == 1 {
		group[0].err = typed(err)
	} else if err != nil {
		for one := range slices.Chunk(group, 1) {
			s.commit(one)
		}
	}
}

func (s *Store) transact(group []*write) error {
	begun, err := s.write.Begin()
	if err != nil {
		return err
	}
	tx := &Tx{begun, s}
	for _, w := range group {
		if w.err, err = tx.Try(w.fn); err != nil {
			_ = begun.Rollback() // SQLite may have done so already
			return err
		}
	}
	if s.beforeCommit != nil {
		s.beforeCommit()
	}
	return begun.Commit()
}

// Try calls fn, and undoes its changes alone if it fails or panics. After a
// fatal error the whole transaction is lost, and the caller must return it.
func (tx *Tx) Try(fn func(*Tx) error) (failure, fatal error) {
	if _, err := tx.sql.Exec("SAVEPOINT try"); err != nil {
		return typed(err), err
	}
	finish := "RELEASE try"
	if failure = guard(tx, fn); isAway(failure) || hasCode(failure, deadlockCode) {
		return failure, failure
	} else if failure != nil {
		finish = "ROLLBACK TO try; RELEASE try"
	}
	if _, err := tx.sql.Exec(finish); err != nil {
		fatal = errors.Join(err, failure)
	}
	return typed(failure), fatal
}

// guard turns fn's panic into an error.
func guard(tx *Tx, fn func(*Tx) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return fn(tx)
}
