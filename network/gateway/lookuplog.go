package gateway

import (
	"strings"
	"sync"
	"time"

	"golang.org/x/net/publicsuffix"
)

// lookupWindow is how far apart the queries of one lookup may be.
const lookupWindow = 2 * time.Second

// lookupLog tells a new lookup from the further queries that a resolver sends
// for the same one: other record types, and the name under a search domain.
// Asking for the same type again is a new lookup, however soon, because it may
// belong to another tool call, whose result needs its own note.
type lookupLog struct {
	mu     sync.Mutex
	recent []lookup // a ring of at most maxLookups
	next   int
}

const maxLookups = 64

type lookup struct {
	name    string
	allowed bool
	types   uint64 // a bit for each record type asked; rare ones share bits
	at      time.Time
}

func (l *lookupLog) isNew(name string, qtype uint16, allowed bool, now time.Time) bool {
	bit := uint64(1) << (qtype % 63)
	l.mu.Lock()
	defer l.mu.Unlock()
	var same *lookup
	for i := range l.recent {
		seen := &l.recent[i]
		switch {
		case now.Sub(seen.at) > lookupWindow:
		case seen.name == name && seen.allowed == allowed:
			same = seen
		case !allowed && !seen.allowed && underSearchDomain(name, seen.name):
			return false
		}
	}
	if same != nil && same.types&bit == 0 {
		same.types |= bit
		return false
	}
	entry := lookup{name: name, allowed: allowed, types: bit, at: now}
	switch {
	case same != nil:
		*same = entry
	case len(l.recent) < maxLookups:
		l.recent = append(l.recent, entry)
	default:
		l.recent[l.next] = entry
		l.next = (l.next + 1) % maxLookups
	}
	return true
}

// underSearchDomain reports whether name is base with a search domain added.
// A public suffix is none: example.com.au is a name of its own.
func underSearchDomain(name, base string) bool {
	if len(name) <= len(base) || name[len(base)] != '.' || !strings.HasPrefix(name, base) {
		return false
	}
	domain := name[len(base)+1:]
	suffix, icann := publicsuffix.PublicSuffix(domain)
	return !icann || suffix != domain
}
