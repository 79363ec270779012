package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// A watch follows a session's journal. It puts approvals to the person, and
// collects denials. Read denials and err only after done.
type watch struct {
	session client.Session
	asker   *asker
	// denials holds the first distinct ones, and moreDenials counts the rest.
	denials     []string
	moreDenials uint64
	err         error
	done        chan struct{}
	cancel      context.CancelFunc
}

// startWatch calls show with each event, and its explanation if it is a new denial.
func startWatch(s client.Session, offset uint64, screen *console, show func(event *v1.Event, denial string)) *watch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{session: s, asker: newAsker(ctx, s, screen), done: make(chan struct{}), cancel: cancel}
	seen := map[string]bool{}
	go func() {
		defer close(w.done)
		w.err = s.Follow(ctx, offset, func(event *v1.Event) error {
			// First, since showing an event waits for an open question to close.
			w.asker.observe(event)
			if state := event.GetStateChanged(); state.GetStalled() {
				screen.linef(screen.writer(os.Stderr), "glovebox: %s", describeEvent(event))
			}
			w.moreDenials += event.GetNetworkSummary().GetDenied()
			denial := describeDenial(event.GetNetwork())
			switch {
			case denial == "" || seen[denial]:
				denial = ""
			case len(w.denials) == maxListed:
				w.moreDenials++
				denial = ""
			default:
				seen[denial] = true
				w.denials = append(w.denials, denial)
			}
			show(event, denial)
			return nil
		})
	}()
	return w
}

func (w *watch) stopAsking() { w.asker.stop() }

// finish ends the watch. After the session's end it first reads the journal to its end.
func (w *watch) finish(sessionEnded bool) {
	w.stopAsking()
	if sessionEnded {
		<-w.done
	}
	w.cancel()
	<-w.done
}

func (w *watch) suggest() {
	if w.moreDenials > 0 {
		notef("%d more network requests were denied", w.moreDenials)
	}
	if len(w.denials) > 0 {
		notef("`glovebox policy suggest %s` prints the rules that would allow what was denied", w.session.ID)
	}
}

func describeDenial(n *v1.NetworkEvent) string {
	if n == nil || n.Allowed {
		return ""
	}
	return fmt.Sprintf("denied %s: %s", networkTarget(n), cmp.Or(n.Explanation, n.Code))
}

func networkTarget(n *v1.NetworkEvent) string {
	target := n.Host
	if n.Port != 0 {
		target = net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port)))
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s%.200s", n.Method, target, n.Path))
}
