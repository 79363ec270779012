package api

import (
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// gRPC reads a whole request before any handler can count it. So a request has arrivalTime
	// to come in, and only maxLate of a tenant's, or of all who have no key, may take longer.
	arrivalTime = 2 * time.Second
	maxLate     = 64
)

// awaitRequest calls abort if a request is late and late has no room for it. The
// result is called once the request is whole or its call has ended, and can be repeated.
func awaitRequest(late *semaphore.Weighted, abort func()) (arrived func()) {
	counted := make(chan bool, 1)
	timer := time.AfterFunc(arrivalTime, func() {
		room := late.TryAcquire(1)
		if counted <- room; !room {
			abort()
		}
	})
	return sync.OnceFunc(func() {
		if !timer.Stop() && <-counted {
			late.Release(1)
		}
	})
}
