package runcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/cmd/glovebox/internal/transfer"
	"glovebox/daemon/fault"
	"glovebox/internal/client"
	"glovebox/internal/terminal"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// saveMargin is how much longer than --timeout a session lives, to copy in and out.
	saveMargin    = 15 * time.Minute
	createTimeout = 2 * time.Minute
)

// throwawayFlags are the flags of a command that makes its own session.
type throwawayFlags struct {
	session   sessionflags.Session
	workspace transfer.Flags
}

func (f *throwawayFlags) register(cmd *cobra.Command, timeout time.Duration) {
	f.session.Register(cmd, timeout)
	f.workspace.Register(cmd)
	f.workspace.RegisterOut(cmd)
}

// A throwaway is a session that ends with its command.
type throwaway struct {
	client.Session
	info      *v1.Session
	workspace *transfer.Workspace
	service   *sessionflags.Service
	signals   *interrupt.Signals
	// timeout is --timeout. Its default is cut where the tenant's sessions cannot live so long.
	timeout time.Duration
	// keep leaves the session running, because it holds the only copy of some work.
	keep     bool
	onDaemon bool
	killed   bool
}

// withThrowaway checks the flags, and runs fn while the session's VM is still starting.
func withThrowaway(a *app.App, cmd *cobra.Command, f *throwawayFlags, keyboard *terminal.Terminal, fn func(*throwaway) error) (err error) {
	if f.session.Timeout == 0 {
		return errors.New("--timeout 0 leaves no time: give a time such as 90s or 24h")
	}
	ctx := cmd.Context()
	if keyboard != nil {
		f.session.SomeoneCanAnswer()
	}
	spec, err := f.session.Spec()
	if err != nil {
		return err
	}
	spec.ProjectDir = f.workspace.ProjectDir()
	t := &throwaway{service: &f.session.Service, timeout: time.Duration(f.session.Timeout), onDaemon: a.Server != "", signals: interrupt.Catch(ctx)}
	if t.workspace, err = f.workspace.Open(); err != nil {
		return err
	}
	defer t.workspace.Close()
	c, done, err := a.Engine(cmd)
	if err != nil {
		return err
	}
	defer func() {
		if doneErr := done(); doneErr != nil {
			output.Notef("could not clean up, which the next start will do: %s", client.Message(doneErr))
		}
	}()
	spec.Lifetime = durationpb.New(t.timeout + saveMargin)
	// If this process is stopped or the host sleeps past the lifetime, the work waits.
	spec.PauseWhenExpired = !t.onDaemon
	// A signal does not cancel this call, or a session could be made whose id never arrives.
	createCtx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	created, err := c.Sessions.CreateSession(createCtx, &v1.CreateSessionRequest{Spec: spec, NoWait: true})
	if fault.Of(err) == fault.LifetimeOverQuota {
		if cmd.Flags().Changed("timeout") {
			return fmt.Errorf("%w: lower --timeout; the session lives a little longer, to save the work", err)
		}
		spec.Lifetime = nil
		created, err = c.Sessions.CreateSession(createCtx, &v1.CreateSessionRequest{Spec: spec, NoWait: true})
	}
	if err != nil {
		return t.signals.Or(err)
	}
	t.info, t.Session = created.Session, c.Session(created.Session.Id)
	defer t.kill()
	if life := t.info.Spec.GetLifetime().AsDuration(); spec.Lifetime == nil {
		t.timeout = min(t.timeout, life-min(life/5, saveMargin))
	}
	return fn(t)
}

// prepare copies the workspace in, and then starts the service, which may need it.
func (t *throwaway) prepare(ctx context.Context) error {
	if err := t.workspace.CopyIn(ctx, t.Session); err != nil {
		return err
	}
	_, err := t.service.Start(ctx, t.Session)
	return err
}

// save brings the work out. No single signal stops it. The result is nil when
// nothing was asked for.
func (t *throwaway) save(always bool) (*workspace.Saved, error) {
	if !always && !t.workspace.WantsOut() {
		return nil, nil
	}
	ctx, cancel := t.signals.Shield()
	defer cancel()
	t.wake(ctx)
	// The default project directory is known only once the session has run.
	err := t.Retry(ctx, func() error {
		info, err := t.Info(ctx)
		t.info = cmp.Or(info, t.info)
		return err
	})
	saved := &workspace.Saved{Changes: workspace.Changes{Files: []workspace.Change{}}}
	if err == nil || t.info.Spec.GetProjectDir() != "" {
		saved, err = t.workspace.Save(ctx, t.Session, t.info, always)
	}
	if err != nil && t.onDaemon {
		t.keep = true
		err = fmt.Errorf("%w; the session is left running: try `glovebox session cp %s:%s DIR`", err, t.ID, transfer.ProjectDir(t.info))
	}
	return saved, err
}

// wake gives the session time to be saved in. If that fails, saving is still worth a try.
func (t *throwaway) wake(ctx context.Context) {
	margin := durationpb.New(min(saveMargin, t.info.Spec.GetLifetime().AsDuration()))
	extend := &v1.ExtendSessionRequest{SessionId: t.ID, Lifetime: margin}
	reply, _ := t.Sessions.ExtendSession(ctx, extend)
	if reply.GetSession().GetStalled() {
		output.Notef("the work is in a VM that stands still until the host's disk has room: free some space, and it is saved")
	}
	for reply.GetSession().GetStalled() {
		time.Sleep(time.Second)
		reply, _ = t.Sessions.ExtendSession(ctx, extend)
	}
	if reply.GetSession().GetState() != v1.SessionState_SESSION_STATE_PAUSED {
		return
	}
	if _, err := t.Sessions.ResumeSession(ctx, &v1.ResumeSessionRequest{SessionId: t.ID}); err != nil {
		_, _ = t.Sessions.ResumeSession(ctx, &v1.ResumeSessionRequest{SessionId: t.ID, Cold: true})
	}
}

func (t *throwaway) kill() {
	if t.keep || t.killed {
		return
	}
	t.killed = true
	if err := t.Kill(); err != nil {
		output.Notef("could not end session %s: %s", t.ID, client.Message(err))
	}
}

// ended returns why the session is gone, as when its first VM never started.
// There is then nothing to save, and that one error is enough.
func (t *throwaway) ended() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	info, err := t.Info(ctx)
	if err == nil && info.State == v1.SessionState_SESSION_STATE_ENDED {
		return errors.New(info.Reason)
	}
	return nil
}
