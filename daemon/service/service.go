// Package service works out what a session's main program is, and when it is ready.
package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/images/oci"
	v1 "glovebox/proto/glovebox/v1"
)

// maxBytes bounds a service, which every description of its session holds.
const maxBytes = 128 << 10

// Plan fills in what asked leaves to the image. user is the one that the session or its image names.
func Plan(asked *v1.Service, image oci.Config, user string) (*v1.Service, error) {
	s := &v1.Service{Command: asked.GetCommand(), ReadyCommand: asked.GetReadyCommand(), User: asked.GetUser(), Cwd: asked.GetCwd()}
	if len(s.Command) == 0 {
		s.Command, s.User, s.Cwd = slices.Concat(image.Entrypoint, image.Cmd), cmp.Or(s.User, user, "0"), cmp.Or(s.Cwd, image.WorkDir, "/")
	}
	if len(s.ReadyCommand) == 0 {
		s.ReadyCommand = image.Health
	}
	// A Dockerfile clears its parent's ENTRYPOINT with [""].
	if len(s.Command) > 0 && s.Command[0] == "" {
		s.Command = s.Command[1:]
	}
	switch {
	case len(s.Command) == 0:
		return nil, fault.Invalid.New("the image has no ENTRYPOINT or CMD to start: give --start-cmd, or import the image again if an earlier release imported it")
	case proto.Size(s) > maxBytes || strings.ContainsRune(strings.Join(slices.Concat(s.Command, s.ReadyCommand), ""), 0):
		return nil, fault.Invalid.New("a service's commands take at most %d KiB, and hold no NUL", maxBytes>>10)
	}
	return s, nil
}

// Spec describes a planned service's process.
func Spec(s *v1.Service) *v1.ProcessSpec {
	return &v1.ProcessSpec{Argv: s.Command, User: s.User, Cwd: s.Cwd, Detached: true, Tag: "service"}
}

// StartError words the guest's refusal to start a service.
func StartError(err error) error {
	if refused(err) {
		return fault.ServiceFailed.New("the service did not start: %s", status.Convert(err).Message())
	}
	return err
}

// refused reports whether err is the guest's word on a command, and not a failure to reach it.
func refused(err error) bool {
	return fault.Of(err) == nil && slices.Contains([]codes.Code{codes.NotFound, codes.PermissionDenied, codes.InvalidArgument, codes.FailedPrecondition}, status.Code(err))
}

// Find returns a service's process, or nil if the guest does not list it.
func Find(ctx context.Context, guest v1.ProcessServiceClient, s *v1.Service) (*v1.Process, error) {
	if s == nil {
		return nil, nil
	}
	list, err := guest.ListProcesses(ctx, &v1.ListProcessesRequest{})
	if i := slices.IndexFunc(list.GetProcesses(), func(p *v1.Process) bool { return p.Id == s.ProcessId }); i >= 0 {
		return list.Processes[i], nil
	}
	return nil, err
}
