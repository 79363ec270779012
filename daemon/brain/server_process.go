package brain

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"glovebox/daemon/brain/replay"
	v1 "glovebox/proto/glovebox/v1"
)

// serverProcess is an mcpclient.Process.
type serverProcess struct {
	agent      *sessionAgent
	id         string
	generation uint32
	written    uint64
}

// startServer first ends any copy that an earlier loop left, as a fork or a killed daemon does.
func (s *sessionAgent) startServer(ctx context.Context, spec *v1.McpServer) (*serverProcess, error) {
	p := &serverProcess{agent: s, id: replay.ServerProcess + strings.ToLower(rand.Text())}
	process := &v1.ProcessSpec{Argv: spec.GetCommand(), Env: map[string]string{}, Stdin: true, Tag: "MCP server " + spec.GetName()}
	for _, pair := range spec.GetEnv() {
		name, value, _ := strings.Cut(pair, "=")
		process.Env[name] = value
	}
	var running *v1.ListProcessesResponse
	err := s.withGuest(ctx, 0, func(ctx context.Context, g guestLease) (err error) {
		p.generation = g.generation
		running, err = g.processes.ListProcesses(ctx, &v1.ListProcessesRequest{})
		return err
	})
	if err != nil {
		return nil, s.public(err)
	}
	if i := slices.IndexFunc(running.GetProcesses(), func(old *v1.Process) bool { return old.GetExit() == nil && old.GetSpec().GetTag() == process.Tag }); i >= 0 {
		s.kill(p.generation, running.Processes[i].GetId())
	}
	bounded, cancel := context.WithTimeout(ctx, guestCallTimeout)
	defer cancel()
	err = s.sandbox.Attach(bounded, &v1.AttachProcessRequest{SessionId: s.id, ProcessId: p.id, Spec: process}, func(*v1.AttachProcessResponse) error { return io.EOF })
	if errors.Is(err, io.EOF) {
		return p, nil
	}
	return nil, s.public(err)
}

func (p *serverProcess) Write(ctx context.Context, input []byte) error {
	for piece := range slices.Chunk(input, 64<<10) {
		err := p.agent.withGuest(ctx, p.generation, func(ctx context.Context, g guestLease) error {
			_, err := g.processes.WriteStdin(ctx, &v1.WriteStdinRequest{ProcessId: p.id, Data: piece, Offset: &p.written})
			return err
		})
		if err != nil {
			return p.agent.public(err)
		}
		p.written += uint64(len(piece))
	}
	return nil
}

func (p *serverProcess) Read(ctx context.Context, offset uint64, each func(*v1.ProcessOutput) error) error {
	var ended error
	err := p.agent.sandbox.Attach(ctx, &v1.AttachProcessRequest{SessionId: p.agent.id, ProcessId: p.id, Offset: offset}, func(r *v1.AttachProcessResponse) error {
		if r.GetOutput() != nil {
			ended = each(r.GetOutput())
		} else if r.GetExit() != nil {
			ended = fmt.Errorf("it exited with status %d", r.GetExit().GetCode())
		}
		return ended
	})
	if ended != nil || ctx.Err() != nil {
		return cmp.Or(ended, ctx.Err())
	}
	return p.agent.public(err)
}

// Kill wakes no session for it.
func (p *serverProcess) Kill() {
	if p.agent.sandbox.Info().GetState() == v1.SessionState_SESSION_STATE_RUNNING && p.agent.life.Err() == nil {
		p.agent.kill(p.generation, p.id)
	}
}
