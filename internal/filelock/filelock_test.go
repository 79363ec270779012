package filelock

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

func TestModes(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "lock")
	if _, err := Try(path, Existing); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	for _, c := range []struct {
		path          string
		first, second Mode
		want          error
	}{{path, Shared, Shared, nil}, {path, Shared, Exclusive, ErrHeld}, {path, Exclusive, Shared, ErrHeld}, {dir, Existing, Existing, ErrHeld}} {
		first, err := Try(c.path, c.first)
		if err != nil {
			t.Fatal(err)
		}
		second, err := Try(c.path, c.second)
		if !errors.Is(err, c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
		if first.Release(); second != nil {
			second.Release()
		}
	}
}

func TestAcquireEndsWithItsContext(t *testing.T) {
	dir := t.TempDir()
	held, err := Try(dir, Existing)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Release()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Acquire(ctx, dir, Existing); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAHolderMayRemoveTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	var holders atomic.Int32
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 200 {
				lock, err := Acquire(t.Context(), path, Exclusive)
				if err != nil {
					t.Error(err)
					return
				}
				if holders.Add(1) != 1 {
					t.Error("two hold the lock")
				}
				_, err = Try(path, Shared)
				holders.Add(-1)
				if !errors.Is(err, ErrHeld) || lock.Remove() != nil {
					t.Errorf("the file at the path is not the locked one: %v", err)
				}
			}
		})
	}
	all.Wait()
}
