// Package interrupt lets a command finish in order when a signal would end it.
package interrupt

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/output"
)

const stalledOutput = 3 * time.Second

// Context ends at the first signal, for work that only has to clear up after itself.
func Context(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
}

// Signals turns the signals that would end the program into events, so that
// it can save work and destroy its VM first.
type Signals struct {
	// Context ends at the first signal.
	Context context.Context
	// Each gets every signal that arrives while it has room.
	Each chan syscall.Signal

	first  atomic.Int32
	cancel context.CancelFunc
}

// Catch starts catching signals for the rest of the program.
func Catch(ctx context.Context) *Signals {
	in := &Signals{Each: make(chan syscall.Signal, 4)}
	in.Context, in.cancel = context.WithCancel(ctx)
	// Catching SIGPIPE makes a write to a closed stdout an error. The signal
	// itself says nothing, since any socket can raise it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	// Under nohup, a hangup is meant to change nothing.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for s := range signals {
			in.Raise(s.(syscall.Signal))
		}
	}()
	return in
}

// Raise acts as if s had arrived.
func (in *Signals) Raise(s syscall.Signal) {
	in.first.CompareAndSwap(0, int32(s))
	select {
	case in.Each <- s:
	default:
	}
	in.cancel()
}

// First returns the first signal, or 0.
func (in *Signals) First() syscall.Signal { return syscall.Signal(in.first.Load()) }

// Or is the status of a program that a signal ended, if one came, and else err.
func (in *Signals) Or(err error) error {
	if s := in.First(); s != 0 {
		return exit.Code(128 + s)
	}
	return err
}

// Shield gives a context for work that one more signal must not cut short. It
// takes three more Ctrl-Cs to give up.
func (in *Signals) Shield() (context.Context, context.CancelFunc) {
	for len(in.Each) > 0 {
		<-in.Each
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(in.Context))
	go func() {
		defer cancel()
		for left := 3; left > 0; {
			select {
			case <-ctx.Done():
				return
			case s := <-in.Each:
				if s != syscall.SIGINT {
					continue
				}
				if left--; left > 0 {
					output.Notef("still finishing; press Ctrl-C %d more times to give up on unsaved work", left)
				}
			}
		}
	}()
	return ctx, cancel
}

// Pipe wraps an output. When it closes, that counts as SIGPIPE, and the rest is
// discarded. After a signal, so is whatever its reader does not take in time.
func (in *Signals) Pipe(w io.Writer) io.Writer {
	var closed atomic.Bool
	return output.WriterFunc(func(p []byte) (int, error) {
		if closed.Load() {
			return len(p), nil
		}
		done := make(chan error, 1)
		go func() {
			_, err := w.Write(p)
			done <- err
		}()
		var err error
		select {
		case err = <-done:
		case <-in.Context.Done():
			select {
			case err = <-done:
			case <-time.After(stalledOutput):
				closed.Store(true)
			}
		}
		if err != nil && !closed.Swap(true) {
			if !errors.Is(err, syscall.EPIPE) {
				output.Notef("%v", err)
			}
			in.Raise(syscall.SIGPIPE)
		}
		return len(p), nil
	})
}
