// Package keyedlock has mutexes that are named by strings, and whose waits can be cancelled.
package keyedlock

import (
	"context"
	"sync"
)

// Set has a mutex for every key. Its zero value is ready.
type Set struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

// Lock waits for one of them.
func (k *Set) Lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		k.mu.Lock()
		released, taken := k.held[key]
		if !taken {
			break
		}
		k.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer k.mu.Unlock()
	if k.held == nil {
		k.held = map[string]chan struct{}{}
	}
	released := make(chan struct{})
	k.held[key] = released
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.held, key)
		close(released)
	}, nil
}
