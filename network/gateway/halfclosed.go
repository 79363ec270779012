package gateway

import "time"

// A guest that has closed a connection and one that has only finished sending look
// the same until they are sent something. So a half-closed connection has no time
// limit, but gives up its place when the session has no other for a new one.

// started is the origin of clock.
var started = time.Now()

// clock is monotonic, and above zero.
func clock() int64 { return int64(time.Since(started)) + 1 }

// noteHalfClose says that the guest has finished sending, and all of it is passed on.
func (c *guestConn) noteHalfClose() { c.halfClosed.Store(clock()) }

// quietSince returns when a half-closed connection last moved. It returns zero
// for any other, and for one that has bytes on their way to the guest.
func (c *guestConn) quietSince() int64 {
	since := c.halfClosed.Load()
	if since == 0 || !c.writing.TryLock() {
		return 0
	}
	defer c.writing.Unlock()
	return max(since, c.lastWrite)
}

// evictHalfClosed frees one place, and needs g.mu. It takes the longest quiet of the
// server that has the most, so one that never closes costs no other its connections.
func (g *Gateway) evictHalfClosed() bool {
	type server struct {
		name string
		port uint16
	}
	type group struct {
		count  int
		oldest *guestConn
		since  int64
	}
	groups := map[server]group{}
	var largest group
	for c := range g.conns {
		since := c.quietSince()
		if since == 0 {
			continue
		}
		key := server{c.name, c.port}
		of := groups[key]
		if of.count++; of.oldest == nil || since < of.since {
			of.oldest, of.since = c, since
		}
		if groups[key] = of; of.count > largest.count || of.count == largest.count && of.since < largest.since {
			largest = of
		}
	}
	c := largest.oldest
	if c == nil {
		return false
	}
	c.evicted.Store(fail(codeConnectionLimit, "the guest had finished sending to %s:%d, which stayed open and silent, so this connection made way for a new one at the session's limit of %d",
		c.name, c.port, g.limits.Connections))
	c.reset()
	delete(g.conns, c)
	return true
}
