// Package process journals the start and the exit of each process in a session
// exactly once, so that no id runs twice, in whichever VM.
package process

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxJournaledArgv = 4096
	maxJournaledUser = 256
)

// Ledger is one session's record of its processes.
type Ledger struct {
	Store   *store.Store
	Journal *journal.Journal
	Logger  hclog.Logger
	Session string
	// CallIDs names the calls that are running.
	CallIDs func() []string
}

// Start returns once the process's start is on disk. It can be repeated.
func (l *Ledger) Start(ctx context.Context, id string, spec *v1.ProcessSpec, generation uint32) error {
	started, room := &v1.ProcessStarted{ProcessId: id, User: text.Clip(spec.User, maxJournaledUser)}, maxJournaledArgv
	for _, arg := range spec.Argv {
		if room <= 0 {
			break
		}
		started.Argv = append(started.Argv, text.Clip(arg, room))
		room -= len(arg) + 1
	}
	add := func(tx *store.Tx) error { return skipRepeat(tx.AddProcess(l.Session, id, generation)) }
	err := l.Journal.Commit(ctx, l.Session, add, &v1.Event{CallIds: l.CallIDs(), Kind: &v1.Event_ProcessStarted{ProcessStarted: started}})
	if errors.Is(err, journal.ErrSkip) {
		return nil
	}
	return err
}

func (l *Ledger) exit(id string, exit *v1.ProcessExit) {
	mark := func(tx *store.Tx) error { return skipRepeat(tx.ExitProcess(l.Session, id)) }
	exited := &v1.ProcessExited{ProcessId: id, Exit: exit}
	l.Journal.Post(l.Session, mark, &v1.Event{CallIds: l.CallIDs(), Kind: &v1.Event_ProcessExited{ProcessExited: exited}})
}

func skipRepeat(first bool, err error) error {
	if err == nil && !first {
		return journal.ErrSkip
	}
	return err
}
