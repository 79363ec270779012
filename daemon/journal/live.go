package journal

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// A Listener holds at most this much. Past it the oldest pieces are dropped.
const (
	maxLiveBytes  = 64 << 10
	maxLivePieces = 256
)

// Listener gets a session's live output, which is never stored. A nil one gets none.
type Listener struct {
	journal *Journal
	session string
	wake    chan struct{}

	mu     sync.Mutex // guards the fields below, and is taken after Journal.mu
	pieces []livePiece
	bytes  int
}

type livePiece struct {
	*v1.LiveOutput
	// next is the offset after the event that the piece follows.
	next uint64
}

// Listen needs a Close.
func (j *Journal) Listen(session string) *Listener {
	l := &Listener{journal: j, session: session, wake: make(chan struct{}, 1)}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.listeners[session] = append(slices.Clip(j.listeners[session]), l)
	return l
}

// Close ends the listening.
func (l *Listener) Close() {
	j := l.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.listeners[l.session] = slices.DeleteFunc(slices.Clone(j.listeners[l.session]), func(other *Listener) bool { return other == l })
	if len(j.listeners[l.session]) == 0 {
		delete(j.listeners, l.session)
	}
}

// Publish gives listeners a piece that follows the events before next. It never waits for one.
func (j *Journal) Publish(session string, next uint64, piece *v1.LiveOutput) {
	j.mu.Lock()
	listeners := j.listeners[session]
	j.mu.Unlock()
	if extra := len(piece.Data) - maxLiveBytes; extra > 0 {
		piece.Data, piece.Skipped = piece.Data[extra:], uint64(extra)
	}
	for _, l := range listeners {
		l.add(livePiece{proto.CloneOf(piece), next})
	}
}

func (l *Listener) add(piece livePiece) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pieces, l.bytes = append(l.pieces, piece), l.bytes+len(piece.Data)
	for l.bytes > maxLiveBytes || len(l.pieces) > maxLivePieces {
		oldest, second := l.pieces[0], l.pieces[1]
		second.Skipped, second.First = second.Skipped+oldest.Skipped+uint64(len(oldest.Data)), second.First || oldest.First
		l.pieces, l.bytes = slices.Delete(l.pieces, 0, 1), l.bytes-len(oldest.Data)
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Take returns the pieces that come before the event at an offset.
func (l *Listener) Take(offset uint64) (taken []*v1.LiveOutput) {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, piece := range l.pieces {
		if piece.next > offset {
			break
		}
		taken, l.bytes = append(taken, piece.LiveOutput), l.bytes-len(piece.Data)
	}
	l.pieces = slices.Delete(l.pieces, 0, len(taken))
	return taken
}

func (l *Listener) ready() <-chan struct{} {
	if l == nil {
		return nil
	}
	return l.wake
}
