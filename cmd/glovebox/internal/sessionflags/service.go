package sessionflags

import (
	"context"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Service describe a session's main program.
type Service struct {
	start          bool
	command, ready input.Command
	timeout        input.Duration
}

// Register adds the flags.
func (f *Service) Register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.start, "start", false, "first run the image's ENTRYPOINT and CMD, and wait for its HEALTHCHECK")
	flags.Var(&f.command, "start-cmd", "as --start, with this command in their place")
	flags.Var(&f.ready, "ready-cmd", "as --start, with this command in place of the HEALTHCHECK")
	flags.Var(&f.timeout, "ready-timeout", "how long the service may take to be ready (default 5m)")
}

// Wanted reports whether the flags ask for a service.
func (f *Service) Wanted() bool { return f.start || f.command != nil || f.ready != nil }

// Start returns once the service is ready, and nil if none is wanted.
func (f *Service) Start(ctx context.Context, s client.Session) (info *v1.Session, _ error) {
	if !f.Wanted() {
		return nil, nil
	}
	request := &v1.StartServiceRequest{SessionId: s.ID, Service: &v1.Service{Command: f.command, ReadyCommand: f.ready}, ReadyTimeout: f.timeout.Proto()}
	err := s.Retry(ctx, func() error {
		reply, err := s.Sessions.StartService(ctx, request)
		info = reply.GetSession()
		return err
	})
	return info, err
}
