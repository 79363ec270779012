package guestagent

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/machine"
	"glovebox/guest-agent/process"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// warmUp does once, before a template is saved, what every clone would otherwise do
// on its first command: reading the C library from the image, making a cgroup and
// threads, building the tables that code messages. Any of it may fail.
func warmUp(m *machine.Machine, session *account.Session, processes *process.Service) {
	// On a disk that a session has used, the workspace has its owner already.
	if u, err := session.User(""); err == nil && m.FreshDisk {
		_, _ = m.Settle(u)
	}
	const timeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	attach := &v1.AttachProcessRequest{
		ProcessId: ".agent-warm-up",
		Spec:      &v1.ProcessSpec{Argv: []string{"true"}, Timeout: durationpb.New(timeout), Env: map[string]string{"LANG": "C.UTF-8"}},
	}
	_ = processes.AttachProcess(attach, recoder{ctx: ctx})
	recode(attach)
	recode(&v1.AttachProcessResponse{Event: &v1.AttachProcessResponse_Output{Output: &v1.ProcessOutput{Offset: 1}}})
	recode(&guestv1.PrepareRequest{Time: timestamppb.Now(), Env: machine.TrustEnv()})
	recode(&guestv1.PrepareResponse{})
	// A template's disk is copied as it is, and nothing dirty is left to wake the guest.
	_ = m.Sync()
}

func recode(m proto.Message) {
	if wire, err := proto.Marshal(m); err == nil {
		_ = proto.Unmarshal(wire, m.ProtoReflect().New().Interface())
	}
}

type recoder struct {
	grpc.ServerStream
	ctx context.Context
}

func (r recoder) Context() context.Context { return r.ctx }

func (recoder) Send(m *v1.AttachProcessResponse) error {
	recode(m)
	return nil
}
