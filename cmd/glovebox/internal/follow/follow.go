// Package follow shows a session's journal as it grows: denials, approvals that
// the person answers, and an agent's run.
package follow

import (
	"context"
	"io"
	"os"

	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// A Follower follows a session's journal. It puts approvals to the person, and
// collects denials. Read denials only after done.
type Follower struct {
	session client.Session
	asker   *asker
	networkDenials
	done   chan struct{}
	cancel context.CancelFunc
}

// Start calls show with each event, and its explanation if it is a new denial. live may be nil.
func Start(s client.Session, offset uint64, screen *console.Console, live func(*v1.LiveOutput), show func(event *v1.Event, denial string)) *Follower {
	ctx, cancel := context.WithCancel(context.Background())
	f := &Follower{session: s, asker: newAsker(ctx, s, screen), done: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(f.done)
		defer screen.Erase()
		_ = s.FollowLive(ctx, offset, func(event *v1.Event) error {
			// First, since showing an event waits for an open question to close.
			f.asker.observe(event)
			if state := event.GetStateChanged(); state.GetStalled() {
				screen.Linef(screen.Writer(os.Stderr), "glovebox: %s", describe.Event(event))
			}
			show(event, f.note(event))
			return nil
		}, live)
	}()
	return f
}

// Own is Start for a command that made the session, and shows only its denials and questions.
func Own(s client.Session, screen *console.Console, stderr io.Writer) *Follower {
	return Start(s, 0, screen, nil, func(_ *v1.Event, denial string) {
		if denial != "" {
			screen.Linef(stderr, "glovebox: %s", denial)
		}
	})
}

// StopAsking returns once no question is on the screen.
func (f *Follower) StopAsking() { f.asker.stop() }

// Finish stops following. After the session's end it first reads the journal to its end.
func (f *Follower) Finish(sessionEnded bool) {
	f.StopAsking()
	if sessionEnded {
		<-f.done
	}
	f.cancel()
	<-f.done
}

// Suggest says how to allow what was denied. Call it after Finish.
func (f *Follower) Suggest() { f.suggest(f.session.ID) }
