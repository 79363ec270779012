package journal

import (
	"testing"

	v1 "glovebox/proto/glovebox/v1"
)

func TestSlowListenerHoldsLittleAndLearnsWhatItLost(t *testing.T) {
	j := New(nil, nil)
	l := j.Listen("one")
	sent := 0
	for i, size := range []int{3 * maxLiveBytes, 1000, 1} {
		for range 500 {
			j.Publish("one", uint64(i+1), &v1.LiveOutput{Data: make([]byte, size), First: sent == 0})
			j.Publish("two", 0, &v1.LiveOutput{Data: []byte("another session's")})
			sent += size
		}
	}
	if early := l.Take(2); len(early) > 0 {
		t.Errorf("%d pieces came before their event", len(early))
	}
	pieces, told := l.Take(3), 0
	for _, piece := range pieces {
		told += len(piece.Data) + int(piece.Skipped)
	}
	if l.Close(); len(pieces) != maxLivePieces || !pieces[0].First || told != sent || len(j.listeners) > 0 {
		t.Errorf("%d pieces tell of %d bytes of %d", len(pieces), told, sent)
	}
}
